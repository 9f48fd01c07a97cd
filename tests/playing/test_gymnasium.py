"""`play` in Gymnasium environments, and with them all that needs no Godot."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import bridge
from bridge.assets import asset_path
from bridge.samples import Recall
from bridge.spec import Action, Box, Discrete, Observation
from tests.support import made_up

CART = ("play", "CartPole-v1", "--episodes", 8, "--model")
DISCRETE = asset_path("sample_models/discrete.onnx")


class Echo(gymnasium.Env):
    """Pays for repeating each observed number in the action of the same place, if it `counts`."""

    def __init__(self, keys, counts):
        self.keys, self.counts = keys, counts
        self.observation_space = spaces.Box(-1, 1, (len(keys),))
        self.action_space = spaces.Dict([(key, spaces.Box(-1, 1, (1,))) for key in keys])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.seen = self.np_random.uniform(-1, 1, len(self.keys)).astype(np.float32)
        return self.seen

    def step(self, action):
        errors = np.concatenate([action[key] for key in self.keys]) - self.seen
        return self.observe(), -float((errors[: self.counts] ** 2).sum()), False, False, {}


class Doors(gymnasium.Env):
    """Only two of four doors may be taken, and the higher number behind them pays."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([0.9, 0.2, 0.8, 0.6], np.float32), {}

    def action_masks(self):
        return [False, True, False, True]

    def step(self, action):
        assert action in (1, 3)
        return self.reset()[0], float(action == 3), False, False, {}


@pytest.fixture
def register(monkeypatch):
    def add(kind, **settings):
        entry = gymnasium.envs.registration.EnvSpec("Test-v0", kind, kwargs=settings)
        monkeypatch.setitem(gymnasium.registry, entry.id, entry)
        return entry.id

    return add


def identity(path, size, actions):
    graph = f"g (float[n, {size}] x) => (float[n, {size}] y) {{ y = Identity(x) }}"
    return made_up.save(path, graph, made_up.plain_spec(size, size).replace(actions=actions))


def echo_model(path, order):
    actions = (Action(key, Box((1,), -1, 1), "y", (at,), ("clip",)) for at, key in enumerate(order))
    return identity(path, len(order), tuple(actions))


def test_a_trained_policy_beats_random_play_and_a_blank_one(cli, tmp_path):
    blank = bridge.load(DISCRETE)
    blank.set_weights(blank.get_weights() * 0)
    blank.save(tmp_path / "blank.onnx")
    done = cli(*CART, DISCRETE, "--model", tmp_path / "blank.onnx", "--json")
    answer = json.loads(done.out)
    assert [(model["ok"], model["score"] > 400) for model in answer["models"]] == [
        (True, True),
        (False, False),
    ]
    assert (done.code, answer["best"]) == (1, str(DISCRETE))
    # Always pushing one way topples the pole in about nine steps.
    assert 8 <= answer["neutral"] <= 11 < answer["random"] < 50


def test_a_limit_that_no_episode_reaches_costs_nothing(cli):
    answer = json.loads(cli(*CART, DISCRETE, "--ticks", 10**8, "--json").out)
    assert answer["score"] == 500


@pytest.mark.parametrize(("least", "code"), [(100, 0), (101, 1)])
def test_min_score_makes_it_a_check(cli, least, code):
    done = cli(*CART, DISCRETE, "--ticks", 100, "--min-score", least)
    assert (done.code, "less than the 101" in done.out) == (code, bool(code))
    assert "100.0 ± 0.0" in done.out


def test_a_policy_with_memory_keeps_it_for_each_agent(cli, register):
    model = asset_path("sample_models/recurrent.onnx")
    answer = json.loads(cli("play", register(Recall), "--model", model, "--json").out)
    assert answer["score"] > 38  # With its memory zeroed at each step, it earns 13.


def test_every_player_keeps_to_the_masks(cli, register, tmp_path):
    door = Action("door", Discrete(4), "y", (0, 1, 2, 3), ("argmax",))
    model = identity(tmp_path / "doors.onnx", 4, (door,))
    answer = json.loads(cli("play", register(Doors), "--model", model, "--ticks", 40, "--json").out)
    assert (answer["score"], answer["neutral"]) == (40, 0)
    assert answer["random"] == pytest.approx(20, abs=3)


def test_find_order_sorts_out_six_keys_and_keeps_the_old_sidecar(cli, register, tmp_path):
    model = echo_model(tmp_path / "echo.onnx", "abcdef")
    old = model.with_suffix(".bridge.json").read_bytes()
    game = register(Echo, keys="cfaebd", counts=6)
    done = cli("play", game, "--model", model, "--ticks", 16, "--find-order")
    assert done.code == 0
    assert int(done.out.split()[1]) < 200  # of 720 orders
    actions = bridge.load(model).act(np.arange(6) / 8)
    assert [actions[key][0] * 8 for key in "cfaebd"] == [0, 1, 2, 3, 4, 5]
    assert (tmp_path / "echo.bridge.json.bak").read_bytes() == old


def test_find_order_writes_nothing_where_two_orders_tie(cli, register, tmp_path):
    model = echo_model(tmp_path / "echo.onnx", "bca")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    game = register(Echo, keys="abc", counts=1)
    done = cli("play", game, "--model", model, "--ticks", 20, "--find-order", "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["order"], answer["sidecar"]) == (1, None, None)
    assert [entry["order"][0] for entry in answer["orders"][:2]] == ["a", "a"]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_recording_passes_parity_and_is_never_overwritten(cli, tmp_path):
    trace = tmp_path / "trace.npz"
    assert cli(*CART, DISCRETE, "--ticks", 100, "--record", trace).code == 0
    recorded = trace.read_bytes()
    assert cli("parity", DISCRETE, trace).code == 0
    done = cli(*CART, DISCRETE, "--record", trace)
    assert (done.code, trace.read_bytes()) == (2, recorded)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("no/such/game",), "expected the folder of a Godot project, or the id of a Gymnasium"),
        (("CartPole-v1",), "names no model. Give one with --model."),
        (("Pendulum-v1", "--model", DISCRETE), "expected the game's actions, 'action' Box[1]"),
        (("CartPole-v1", "--scene", "a.tscn"), "--scene and --window are for Godot"),
        (("CartPole-v1", *["--model", DISCRETE] * 2, "--find-order"), "Give --model once."),
    ],
)
def test_refusals(cli, arguments, message):
    done = cli("play", *arguments)
    assert done.code == 2
    assert message in done.err


def test_an_image_in_another_layout_is_refused(cli, register, tmp_path):
    def channels_last():
        image = spaces.Box(0, 1, (2, 2, 3))
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(env, lambda _: image.sample(), image)

    graph = "g (float[n, 12] x) => (float[n, 12] y) { y = Identity(x) }"
    spec = made_up.plain_spec(12, 12).replace(
        observations=(Observation("x", Box((3, 2, 2))),),
        actions=(Action("push", Discrete(2), "y", (0, 1), ("argmax",)),),
    )
    model = made_up.save(tmp_path / "camera.onnx", graph, spec)
    done = cli("play", register(channels_last), "--model", model)
    assert done.code == 2
    assert "expects the shape [3, 2, 2], but the game gives [2, 2, 3]" in done.err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Echo, "missing 2 required positional arguments"),
        (
            lambda: gymnasium.wrappers.TransformReward(
                gymnasium.make("CartPole-v1"), lambda _: np.inf
            ),
            "expected a finite reward",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*reward is an inf")
def test_a_faulty_environment_is_refused(cli, register, make, message):
    done = cli("play", register(make), "--model", DISCRETE)
    assert done.code == 2
    assert message in done.err


def test_a_reference_names_the_observation_that_changed(cli, register, tmp_path):
    def flipped():
        env = gymnasium.make("CartPole-v1")
        signs = np.float32([1, 1, 1, -1])
        return gymnasium.wrappers.TransformObservation(env, lambda obs: obs * signs, None)

    good = tmp_path / "good.npz"
    assert cli(*CART, DISCRETE, "--sample", "--record", good).code == 0
    healthy = cli(*CART, DISCRETE, "--seed", 1, "--ticks", 200, "--reference", good, "--json")
    assert (healthy.code, json.loads(healthy.out)["drift"]["ok"]) == (0, True)
    arguments = ("--model", DISCRETE, "--episodes", 60, "--reference", good, "--json")
    faulty = cli("play", register(flipped), *arguments)
    drift = json.loads(faulty.out)["drift"]
    assert (faulty.code, drift["cause"], drift["fields"]) == (1, "sign", ["obs[3]"])
