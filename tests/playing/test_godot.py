"""`play` on a real Godot project that was never imported."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest

import bridge
from bridge.assets import asset_path
from bridge.errors import BridgeError
from bridge.playing import PlayOptions, open_game, play
from bridge.playing.players import PolicyPlayer
from bridge.spec import Box, Observation
from bridge.traces import read_trace
from tests.support.tools import require_program

pytestmark = pytest.mark.godot
TICKS = 400
RIGHT_ORDER = ["yaw", "draw", "pitch"]


def silent(words, steps):
    return lambda done: None


def export(path, weights):
    """A linear policy with the ports and weight names of Godot RL Agents' exporter."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[n, 3] obs, float[n] state_ins) => (float[n, 3] output, float[n] state_outs) {
            output = MatMul(obs, w)
            state_outs = Identity(state_ins)
        }""")
    name = model.graph.node[0].input[1] = "action_net.weight"
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


def make_project(folder):
    require_program("godot", variable="GODOT")
    project = shutil.copytree(Path(__file__).with_name("game"), folder / "my game")
    export(project / "brains" / "model.onnx", np.eye(3))
    # Right for the declared order.
    export(project / "brains" / "other.onnx", np.eye(3)[:, [1, 2, 0]])
    (project / "saves.zip").write_bytes(bytes(1 << 21))  # The game writes over it.
    return project


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def imported_game(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("play"))
    shutil.copytree(asset_path("engine_adapters/godot/addons"), project / "addons")
    with open_game(str(project)) as opened:
        yield opened


@pytest.fixture
def game(imported_game):
    """Each GAME_VARIANT is another game, so none may inherit the roles of the last."""
    imported_game._roles.clear()
    return imported_game


def test_find_order_writes_the_sidecar_and_nothing_else(cli, tmp_path, monkeypatch):
    # Each four tries start Godot once, and this game's right order shows in very few.
    monkeypatch.setattr("bridge.playing.successive_halving._TRIES_A_ROUND", 8)
    project = make_project(tmp_path)
    before = contents(project)
    done = cli("play", project, "--ticks", TICKS, "--scene", "main.tscn", "--find-order", "--json")
    answer, sidecar = json.loads(done.out), project / "brains" / "model.bridge.json"
    assert (done.code, answer["ok"], answer["order"]) == (0, True, RIGHT_ORDER)
    assert answer["score"] == pytest.approx(TICKS)
    assert contents(project) == {**before, sidecar: sidecar.read_bytes()}
    policy = bridge.load(project / "brains" / "model.onnx")
    actions = policy.act([0.25, 0.5, 0.75])
    assert [actions[name][0] for name in RIGHT_ORDER] == [0.25, 0.5, 0.75]
    assert policy.spec.decision_period == 4


def test_scores_are_what_the_games_rules_give(game):
    before = contents(Path(game.name))
    report = play(game, PlayOptions(TICKS), silent)
    (score,) = report.models.values()
    # The squared distance between two uniform points of the cube is 2, and from its centre 1.
    assert abs(score.mean + TICKS) < 2 * score.margin < TICKS / 2
    assert abs(report.random.mean + TICKS) < 2 * report.random.margin < TICKS / 2
    assert abs(report.neutral.mean) < 2 * report.neutral.margin < TICKS / 2
    assert (report.ok, report.agents, report.period) == (False, 4, 4)
    assert "--find-order" in report.notes[0]
    assert contents(Path(game.name)) == before


def test_a_recording_holds_each_agents_steps(game, tmp_path):
    model, path = Path(game.name, "brains", "other.onnx"), tmp_path / "trace.npz"
    assert play(game, PlayOptions(40, [model], record=path), silent).ok
    trace = read_trace(path)
    assert trace.agent.tolist() == [0, 1, 2, 3] * 10
    assert trace.reset.tolist() == [True] * 4 + [False] * 36
    aims = np.hstack([trace.actions[name] for name in RIGHT_ORDER])
    np.testing.assert_allclose(aims, trace.observations["obs"], atol=1e-6)


def test_of_several_models_one_is_scored_while_the_others_play_on(game, monkeypatch):
    monkeypatch.setenv("GAME_VARIANT", "two models")
    with pytest.raises(BridgeError, match=r"'brains/model.onnx', 'brains/other.onnx'.*--agents"):
        play(game, PlayOptions(TICKS, find_order=True), silent)
    report = play(game, PlayOptions(TICKS, agents="other"), silent)
    assert (report.agents, report.to_document()["score"]) == (2, pytest.approx(TICKS))


def test_the_add_ons_node_gives_its_settings_and_drives_nobody(game, monkeypatch):
    monkeypatch.setenv("GAME_VARIANT", "add-on")
    report = play(game, PlayOptions(40), silent)
    assert (report.period, report.to_document()["score"]) == (2, pytest.approx(40))


def test_an_image_is_converted_or_refused_as_by_the_add_on(game, monkeypatch):
    monkeypatch.setenv("GAME_VARIANT", "image")
    with game.start(0) as session:
        turn = session.advance({}, 0)[0]

    def seen(shape, dtype="uint8"):
        given = {}
        entry = Observation("obs", Box(shape, 0, 255, dtype=dtype))
        policy = SimpleNamespace(
            spec=SimpleNamespace(observations=[entry], actions=[], state_size=0),
            step=lambda obs, **_: given.update(obs) or SimpleNamespace(state=None, actions={}),
        )
        PolicyPlayer(policy).act([turn])
        return given["obs"][0].tolist()

    assert seen((1, 2, 4)) == [[[255, 0, 0, 10], [255, 255, 255, 20]]]
    assert seen((1, 2, 3)) == [[[255, 0, 0], [255, 255, 255]]]
    # Red is 0.2126 of white in Rec. 709.
    assert seen((1, 2, 1)) == [[[54], [255]]]
    for shape in (3, 1, 2), (2, 1, 3):
        with pytest.raises(BridgeError, match="an Image 1 high and 2 wide, with its channels last"):
            seen(shape)
    with pytest.raises(BridgeError, match="expects float32, but the game gives an Image"):
        seen((1, 2, 3), "float32")


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("short", "tick 0: observation 'obs': the policy expects 3 numbers, but the game gives 1"),
        ("nan", "tick 0: observation 'obs'.*(nan|NaN)"),
        ("text", r"/root/Main/.*: expected numbers from get_obs\(\), got .*north"),
        ("empty", "in the group AGENT, got none in 1800 ticks"),
        ("crash", "the game stopped"),
    ],
)
def test_a_faulty_game_is_refused(game, monkeypatch, variant, message):
    monkeypatch.setenv("GAME_VARIANT", variant)
    with pytest.raises(BridgeError, match=message):
        play(game, PlayOptions(40), silent)
