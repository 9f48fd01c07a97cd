"""Files baked for Schola and ML-Agents, fed by onnxruntime as those runtimes' sources feed them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import bridge
from bridge.models.graphs import upstream
from bridge.spec import (
    Action,
    Box,
    Categorical,
    Discrete,
    Group,
    MultiBinary,
    Normal,
    Smooth,
    sidecar,
)
from tests.baking.test_bake import ONNX_CASES, UNITY_OPERATORS
from tests.support import made_up
from tests.support.corpus import Case
from tests.support.graphs import plain_spec, save_echo

STEPS = 12
# CI takes a case of each kind of port, and `make test-slow` the rest.
VARIED = """
    godot-rllib-lstm godot-rllib-mixed godot-sb3-two-obs mlagents-tf-discrete-visual
    mlagents-v3-branches-masked mlagents-v3-entities-reordered mlagents-v3-lstm
    protomotions-actor-dropped-input rslrl-lstm sb3-a2c-multibinary sb3-dqn-image-chw-dynamo
    sb3-ppo-dict-multidiscrete-dynamo sb3-ppo-discrete-obs sb3-ppo-image-hwc schola-v21-sac-named
""".split()  # noqa: SIM905
CASES = [
    pytest.param(case, marks=[] if case.name in VARIED else pytest.mark.slow) for case in ONNX_CASES
]


def baked_for(target, cli, model, folder, *flags):
    result = cli("bake", model, "--for", target, "-o", folder / "baked.onnx", *flags)
    assert result.code == 0, result.err
    return folder / "baked.onnx"


def steps_of(case):
    """Each step's observations, masks and actions, and whether it starts an episode."""
    for t in range(min(STEPS, len(next(iter(case.part("action").values()))))):
        reset = t == 0 or ("reset" in case.trace and case.trace["reset"][t])
        yield *(case.part(kind, t) for kind in ("obs", "mask", "action")), reset


def assert_action(got, expected, case):
    np.testing.assert_allclose(np.ravel(got), np.ravel(expected), atol=case.atol, rtol=1e-5)


class ScholaPolicy:
    """UNNEPolicy of Schola 2.1.1: a buffer for each key, and one for both ends of the state."""

    def __init__(self, path, spec):
        self.session = onnxruntime.InferenceSession(path)
        self.binding, self.states = self.session.io_binding(), []
        self.observations = self.bind("input", self.session.get_inputs(), spec.observation_spaces)
        self.actions = self.bind("output", self.session.get_outputs(), spec.action_spaces)

    def bind(self, side, ports, spaces):
        types = {"Box": np.float32, "MultiBinary": bool}
        buffers = {
            name: np.zeros(space.size, types.get(type(space).__name__, np.int64))
            for name, space in spaces.leaves.items()
        }
        for index, port in enumerate(ports):
            shape = [1, *port.shape[1:]]
            if port.name.startswith("state_in"):
                self.states.append(buffer := np.zeros(shape, np.float32))
            elif port.name.startswith("state_out"):
                (buffer,) = self.states
            elif spaces.is_bare:
                buffer = list(buffers.values())[index]
            else:
                buffer = buffers[port.name]
            assert buffer.size == np.prod(shape)
            bind = getattr(self.binding, f"bind_{side}")
            bind(port.name, "cpu", 0, buffer.dtype.type, shape, buffer.ctypes.data)
        return buffers

    def think(self, obs, reset):
        for state in self.states * bool(reset):
            state[:] = 0
        for name, buffer in self.observations.items():
            buffer[:] = np.ravel(obs[name])
        self.session.run_with_iobinding(self.binding)
        return self.actions


@pytest.mark.parametrize("case", CASES, ids=str)
def test_scholas_own_policy_gives_the_trainers_actions(case, cli, tmp_path):
    spec = case.load().spec
    shared = set(spec.observation_spaces.leaves) & set(spec.action_spaces.leaves)
    if shared or any(not np.all(mask) for mask in case.part("mask").values()):
        result = cli(
            "bake",
            case.model,
            "--for",
            "schola",
            "-o",
            tmp_path / "b.onnx",
            *case.flags,
            *["--masks"] * (not shared),
        )
        assert (result.code, "Schola" in result.err) == (2, True)
        return
    policy = ScholaPolicy(baked_for("schola", cli, case.model, tmp_path, *case.flags), spec)
    for obs, _, expected, reset in steps_of(case):
        actions = policy.think(obs, reset)
        for name, values in expected.items():
            assert_action(actions[name], values, case)


def test_schola_is_warned_that_it_drops_the_masks_of_training(cli, tmp_path):
    case = Case("mlagents-v3-branches-masked")
    result = cli("bake", case.model, "--for", "schola", "-o", tmp_path / "b.onnx", *case.flags)
    assert (result.code, "warning: 'discrete' was trained with masks" in result.err) == (0, True)


def test_schola_is_refused_what_it_would_bind_wrongly(cli, tmp_path):
    def refusal(*actions, **changes):
        model = save_echo(tmp_path / "m.onnx", 1)
        sidecar.write_sidecar(
            sidecar.sidecar_path(model), plain_spec((1,), 1, actions=actions, **changes)
        )
        result = cli("bake", model, "--for", "schola")
        assert result.code == 2
        return result.err

    assert "binds tensors by name" in refusal(Action("X", Box((1,)), "y", (0,)))
    assert "binds tensors by name" in refusal(Action("state_output", Box((1,)), "y", (0,)))
    assert "counted from 0" in refusal(Action("a", Discrete(2, 1), "y", (0,), ("threshold",)))
    nested = Action("arm/a", Box((1,)), "y", (0,))
    assert "Flatten the Dict" in refusal(nested, action_groups=(Group("arm", "dict"),))
    required = Action("a", MultiBinary(1), "y", (0,), ("threshold",), masks="required")
    assert "no buffer for masks" in refusal(required)


def check_as_unity_does(session, sensors, continuous, branches):
    """The checks of SentisModelParamLoader and SentisModelInfo, for a model of version 3."""
    inputs = {port.name: port for port in session.get_inputs()}
    zeros = {name: np.zeros([1, *port.shape[1:]], np.float32) for name, port in inputs.items()}
    names = [port.name for port in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, zeros), strict=True))

    def constant(name):
        assert outputs[name].dtype == np.float32
        return outputs[name].ravel().tolist()

    assert constant("version_number") == [3]
    (memory,) = constant("memory_size")
    expected = {f"obs_{index}": list(shape) for index, shape in enumerate(sensors)}
    expected |= {"action_masks": [sum(branches)]} if branches else {}
    expected |= {"recurrent_in": [1, memory]} if memory else {}
    assert {name: port.shape[1:] for name, port in inputs.items()} == expected
    assert all(1 <= len(shape) <= 3 for shape in sensors)
    assert not memory or outputs["recurrent_out"].shape == (1, 1, memory)
    for kind, sizes, width, dtype in (
        ("continuous", [continuous], continuous, np.float32),
        ("discrete", branches, len(branches), np.int64),
    ):
        assert any(f"{kind}_actions" in name for name in names) == bool(width)
        for name in (f"{kind}_actions", f"deterministic_{kind}_actions") if width else ():
            assert (outputs[name].shape, outputs[name].dtype) == ((1, width), dtype)
            assert constant(f"{kind}_action_output_shape") == sizes
    return int(memory)


def as_a_sensor_writes(value):
    """Floats on one to three axes. A camera gives fractions, with the channels first."""
    sensed = np.asarray(value, np.float32)
    if sensed.ndim != 3:
        return sensed if sensed.ndim == 2 else sensed.ravel()
    is_picture = min(sensed.shape[:2]) >= 8 and sensed.shape[2] <= 4
    sensed = sensed / 255 if np.asarray(value).dtype == np.uint8 else sensed
    return sensed.transpose(2, 0, 1) if is_picture else sensed


@pytest.mark.parametrize("case", CASES, ids=str)
def test_ml_agents_takes_the_file_and_gets_the_trainers_actions(case, cli, tmp_path):
    spec, path = case.load().spec, baked_for("ml-agents", cli, case.model, tmp_path, *case.flags)
    used = {node.op_type for node in onnx.load(path).graph.node}
    assert used <= {*UNITY_OPERATORS, "RandomNormalLike", "RandomUniformLike"}
    session, (first, *_) = onnxruntime.InferenceSession(path), next(steps_of(case))
    boxes = [action for action in spec.actions if not action.space.branches]
    choices = [action for action in spec.actions if action.space.branches]
    size = check_as_unity_does(
        session,
        [as_a_sensor_writes(first[entry.name]).shape for entry in spec.observations],
        sum(box.space.size for box in boxes),
        [n for choice in choices for n in choice.space.branches],
    )
    names, memory = [port.name for port in session.get_outputs()], None
    for obs, masks, expected, reset in steps_of(case):
        sensors = (as_a_sensor_writes(obs[entry.name]) for entry in spec.observations)
        feeds = {f"obs_{index}": sensed[None] for index, sensed in enumerate(sensors)}
        if choices:
            allowed = [masks.get(c.name, np.ones(sum(c.space.branches))) for c in choices]
            feeds["action_masks"] = np.concatenate(allowed, dtype=np.float32)[None]
        if size:
            feeds["recurrent_in"] = np.zeros((1, 1, size), np.float32) if reset else memory
        outputs = dict(zip(names, session.run(None, feeds), strict=True))
        memory = outputs.get("recurrent_out")
        for kind, actions in (("continuous", boxes), ("discrete", choices)):
            if actions and all(action.name in expected for action in actions):
                wanted = np.concatenate([np.ravel(expected[action.name]) for action in actions])
                assert_action(outputs[f"deterministic_{kind}_actions"], wanted, case)


@pytest.mark.parametrize("target", ["schola", "ml-agents"])
@pytest.mark.parametrize("name", ["sb3-ppo-image-hwc", "rslrl-lstm"])
def test_such_a_file_loads_like_any_other(cli, tmp_path, target, name):
    case = Case(name)
    case.assert_replays(bridge.load(baked_for(target, cli, case.model, tmp_path, *case.flags)))


def test_ml_agents_samples_the_trainers_distribution_within_the_masks(cli, tmp_path):
    actions = (
        Action("move", Box((1,)), "y", (0,), sampling=Normal((np.log(2).item(),))),
        Action("gear", Discrete(3), "y", (1, 2, 3), ("argmax",), sampling=Categorical()),
        Action("fire", MultiBinary(1), "y", (4,), ("threshold",), sampling=Categorical()),
    )
    model = save_echo(tmp_path / "m.onnx", 5)
    sidecar.write_sidecar(sidecar.sidecar_path(model), plain_spec((5,), 5, actions=actions))
    session = onnxruntime.InferenceSession(baked_for("ml-agents", cli, model, tmp_path))
    rows = {"obs_0": [1, 9, 0, np.log(3), np.log(3)], "action_masks": [0, 1, 1, 1, 1]}
    feeds = {name: np.tile(np.float32(row), (200_000, 1)) for name, row in rows.items()}
    moves, choices = session.run(["continuous_actions", "discrete_actions"], feeds)
    # The runtime seeds itself, so each tolerance is at least eight standard errors.
    assert (moves.mean(), moves.std()) == pytest.approx((1, 2), abs=0.04)
    assert choices.mean(axis=0) == pytest.approx([1.75, 0.75], abs=0.01)
    assert choices[:, 0].min() == 1


def test_ml_agents_draws_each_of_two_equal_actions_on_its_own(cli, tmp_path):
    actions = tuple(
        Action(name, Discrete(2), "y", (0, 1), ("argmax",), sampling=Categorical()) for name in "ab"
    )
    model = save_echo(tmp_path / "m.onnx", 2)
    sidecar.write_sidecar(sidecar.sidecar_path(model), plain_spec((2,), 2, actions=actions))
    session = onnxruntime.InferenceSession(baked_for("ml-agents", cli, model, tmp_path))
    feeds = {"obs_0": np.zeros((10_000, 2), "f"), "action_masks": np.ones((10_000, 4), "f")}
    (choices,) = session.run(["discrete_actions"], feeds)
    assert (choices[:, 0] == choices[:, 1]).mean() == pytest.approx(0.5, abs=0.05)


def test_ml_agents_never_samples_an_action_that_the_policy_remembers(cli, tmp_path):
    action = Action("a", Box((1,)), "y", (0,), sampling=Normal((0.0,)), steps=(Smooth(0.5),))
    model = save_echo(tmp_path / "m.onnx", 1)
    sidecar.write_sidecar(sidecar.sidecar_path(model), plain_spec((1,), 1, actions=(action,)))
    session = onnxruntime.InferenceSession(baked_for("ml-agents", cli, model, tmp_path))
    feeds = {"obs_0": np.float32([[3]]), "recurrent_in": np.zeros((1, 1, 2), "f")}
    assert session.run(["continuous_actions"], feeds)[0].tolist() == [[3]]


def test_both_kinds_of_action_share_one_run_of_the_network(cli, tmp_path):
    case = Case("sb3-ppo-box")
    graph = onnx.load(baked_for("ml-agents", cli, case.model, tmp_path, *case.flags)).graph
    operators = [node.op_type for node in graph.node]
    assert (operators.count("Gemm"), operators.count("RandomNormalLike")) == (3, 1)


def test_ml_agents_is_refused_choices_that_it_cannot_count(cli, tmp_path):
    result = cli("bake", made_up.adder(tmp_path / "adder.onnx"), "--for", "ml-agents")
    assert (result.code, "'pick': expected choices counted from 0" in result.err) == (2, True)


def test_schola_may_share_a_buffer_since_the_state_is_written_after_all_its_reads(cli, tmp_path):
    graph = onnx.load(baked_for("schola", cli, Case("rslrl-lstm").model, tmp_path)).graph
    before = {name for node in upstream(graph, ["state_out"]) for name in node.output}
    assert {port.name for port in graph.output} <= before


def test_masks_that_unity_would_send_in_vain_are_warned_of_and_refused(cli, tmp_path):
    model, action = (
        save_echo(tmp_path / "m.onnx", 3),
        Action("a", Discrete(3), "y", (0, 1, 2), ("one_hot",)),
    )
    sidecar.write_sidecar(sidecar.sidecar_path(model), plain_spec((3,), 3, actions=(action,)))
    assert "masks are ignored for 'a'" in cli("bake", model, "--for", "ml-agents").err
    with pytest.raises(bridge.BridgeError, match="mask 'a'"):
        bridge.load(tmp_path / "m.ml-agents.onnx").act([1, 0, 0], masks={"a": [0, 1, 1]})
