import numpy as np
import onnx
import pytest
from gymnasium import spaces

import bridge
from bridge import BridgeError
from tests.support.corpus import Case
from tests.support.mutants import Mutant
from tests.support.spaces import box, ordered

# The ports of a recurrent TensorFlow export. It picks the choice after its last one in each
# branch, and its memory sums its observations.
TENSORFLOW_RECURRENT = """
<ir_version: 4, opset_import: ["" : 9]>
graph (
    float[n, 2] vector_observation, float[n, 5] action_masks, float[n, 2] recurrent_in,
    int32[n, 2] prev_action, int32 sequence_length
) => (float[n, 5] action, float[n, 2] recurrent_out)
<
    int32 version_number = {2}, int32 memory_size = {2}, int32 is_continuous_control = {0},
    int32 action_output_shape = {5},
    float[3, 3] after_three = {0, 1, 0, 0, 0, 1, 1, 0, 0}, float[2, 2] after_two = {0, 1, 1, 0},
    int64 first = {0}, int64 second = {1}
>
{
    length = Cast <to = 1> (sequence_length)
    seen = Mul(vector_observation, length)
    recurrent_out = Add(recurrent_in, seen)
    last_first = Gather <axis = 1> (prev_action, first)
    last_second = Gather <axis = 1> (prev_action, second)
    three = Gather(after_three, last_first)
    two = Gather(after_two, last_second)
    joined = Concat <axis = 1> (three, two)
    action = Identity(joined)
}
"""


def test_a_tensorflow_policy_remembers_its_state_and_its_last_choices(tmp_path):
    model = onnx.parser.parse_model(TENSORFLOW_RECURRENT)
    for entry in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        entry.name += ":0"
    for node in model.graph.node:
        node.input[:] = [f"{name}:0" for name in node.input]
        node.output[:] = [f"{name}:0" for name in node.output]
    onnx.save(model, tmp_path / "model.onnx")
    policy, state, chosen = bridge.load(tmp_path / "model.onnx"), None, []
    for _ in range(3):
        step = policy.step({"vector_observation": [[1, 2], [3, 4]]}, state=state)
        state = step.state
        chosen.append(step.actions["discrete"][1].tolist())
    assert chosen == [[1, 1], [2, 0], [0, 1]]
    assert state.tolist() == [[3, 6, 0, 1], [9, 12, 0, 1]]


def test_release_0_25_keeps_the_agents_of_its_state_on_the_second_axis(tmp_path):
    mutant = Mutant("mlagents-torch2020-lstm", tmp_path).rename({"memories": "recurrent_in"})
    with mutant.graph() as graph:
        (lstm,) = (node for node in graph.node if node.op_type == "LSTM")
    policy = mutant.add_output("recurrent_out", "Concat", lstm.output[1:], axis=2).load()
    mutant.case.assert_replays(policy)
    obs = mutant.case.part("obs", slice(3))
    alone = [policy.step({k: v[[row]] for k, v in obs.items()}).state[0] for row in range(3)]
    np.testing.assert_allclose(policy.step(obs).state, alone, atol=1e-6)


def test_the_spare_action_output_is_ignored(tmp_path):
    mutant = Mutant("mlagents-v3-continuous-norm", tmp_path)
    mutant.add_output("action", "RandomNormalLike", ["continuous_actions"])
    mutant.case.assert_replays(mutant.load())


def test_a_release_that_never_clipped_declares_no_bounds(tmp_path):
    mutant = Mutant("mlagents-torch2020-continuous", tmp_path)
    assert mutant.load().action_space["continuous"] == box(3)
    with mutant.graph() as graph:
        for node in graph.node[-8:]:
            if node.op_type == "Clip" or "action" in node.output:
                node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))
    assert mutant.load().action_space["continuous"] == box(3, low=-np.inf, high=np.inf)


@pytest.mark.parametrize("name", ["mlagents-tf-continuous", "mlagents-v3-sac-missing-tanh"])
def test_clipped_and_squashed_actions_declare_their_range(name):
    space = Case(name).load().action_space["continuous"]
    assert space == box(*space.shape)


def test_a_short_entity_list_is_padded_before_it_is_reordered():
    case = Case("mlagents-v3-entities-reordered")
    policy, obs = case.load(), case.part("obs", 0)
    padded = obs["obs_0"].copy()
    padded[:2], padded[2:] = [[1, 2, 3, 4], [-1, 0.5, 0, 2]], 0
    short, full = (policy.act({**obs, "obs_0": rows}) for rows in (padded[:2], padded))
    np.testing.assert_array_equal(short["continuous"], full["continuous"])


def test_an_entity_list_is_fed_as_it_is_when_no_transpose_reads_it(tmp_path):
    mutant = Mutant("mlagents-v3-entities-reordered", tmp_path)
    with mutant.graph() as graph:
        for node in graph.node:
            node.input[:] = ["copy" if name == "obs_0" else name for name in node.input]
        graph.node.insert(0, onnx.helper.make_node("Identity", ["obs_0"], ["copy"]))
    assert mutant.load().spec.inputs[0].parts[0].steps == ()


def test_images_are_fractions_unless_declared_as_bytes():
    case = Case("mlagents-v3-visual-vector")
    policy, obs = case.load(), case.part("obs")
    assert policy.observation_space["obs_0"] == box(3, 20, 24, low=0)
    pixels = np.uint8(obs["obs_0"] * 255)
    camera = spaces.Box(0, 255, (20, 24, 3), np.uint8)
    from_bytes = case.load(observation_space=ordered(obs_1=box(4), obs_0=camera))
    np.testing.assert_allclose(
        from_bytes.step({**obs, "obs_0": pixels.transpose(0, 2, 3, 1)}).actions["continuous"],
        policy.step({**obs, "obs_0": pixels / 255}).actions["continuous"],
        atol=1e-5,
    )


def test_given_bounds_rescale_nothing():
    case = Case("mlagents-v3-continuous-norm")
    case.assert_replays(case.load(action_space=ordered(continuous=box(3, low=5, high=9))))


def test_a_branch_with_nothing_allowed_is_refused():
    case = Case("mlagents-tf-discrete-visual")
    sizes = case.load().action_space["discrete"].nvec
    with pytest.raises(BridgeError, match="discrete"):
        case.load().act(case.part("obs", 0), masks={"discrete": np.arange(5) < sizes[0]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_space": ordered(a=box(3), b=spaces.Discrete(2))}, r"sizes \[2, 4\]"),
        ({"action_space": ordered(a=box(2), b=spaces.MultiDiscrete([2, 4]))}, "3 numbers"),
        ({"action_space": ordered(a=box(3), b=spaces.MultiDiscrete([4, 2]))}, "in that order"),
        ({"observation_space": ordered(sensor=box(9))}, "keys 'obs_0'"),
        ({"observation_space": ordered(obs_0=box(8))}, "fits the input"),
    ],
)
def test_a_space_that_does_not_use_everything_is_refused(options, message):
    with pytest.raises(BridgeError, match=message):
        Case("mlagents-v3-hybrid-named").load(**options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.set_weight("version_number.1", [1]), "version 2 or 3, got 1"),
        (lambda m: m.set_weight("version_number.1", [4]), "version 2 or 3, got 4"),
        (lambda m: m.add_input("epsilon", ["n", 2]), "'epsilon'"),
        (lambda m: m.add_output("action_probs", "Identity", ["obs_0"]), "unreleased draft"),
        (lambda m: m.set_weight("memory_size_vector", [8]), "8 numbers for the memory"),
        (lambda m: m.rename({"recurrent_out": "other"}), "'recurrent_out'"),
        (lambda m: m.set_weight("discrete_act_size_vector", [[2, 1]]), "constants say"),
        (lambda m: m.set_weight("discrete_act_size_vector", [[4]]), "'action_masks'"),
    ],
)
def test_a_file_that_no_release_wrote_is_refused(change, message, tmp_path):
    with pytest.raises(BridgeError, match=message):
        change(Mutant("mlagents-v3-lstm", tmp_path)).load()


def test_version_2_branches_must_add_up_to_their_constant(tmp_path):
    mutant = Mutant("mlagents-v2-hybrid-logprobs", tmp_path)
    with pytest.raises(BridgeError, match=r"expected 8 numbers .* got 9"):
        mutant.set_weight("discrete_act_size_vector", [8]).load()
