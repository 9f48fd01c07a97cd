"""Checking a baked model as an engine would run it, and only then writing it."""

from pathlib import Path

import onnx

from bridge.baking.graph import Baked
from bridge.checking import Batch
from bridge.errors import BridgeError, first_line, warn_user
from bridge.files import back_up, write_atomically
from bridge.local_policy import LocalPolicy
from bridge.lowering.bindings import match_inputs
from bridge.lowering.evaluation import encode_rows
from bridge.lowering.graph import GRAPH_NAME
from bridge.models import PRODUCER, OnnxModel, open_model
from bridge.models.sessions import GraphError, open_session, run_session
from bridge.policy import Step
from bridge.spec.sidecar import is_sidecar, sidecar_path
from bridge.verifying import Agreement, DisagreementError, verify


def refuse_overwriting(policy: LocalPolicy, output: Path) -> None:
    """Refuse an output that would take the place of something that the policy needs."""
    if output.is_dir():
        raise BridgeError(f"{output}: expected a file to write, got a folder. Add a file's name.")
    own = [file for file in policy.model.files if file.exists()]
    if is_sidecar(output) or (output.exists() and any(map(output.samefile, own))):
        raise BridgeError(
            f"{output}: expected a new file to write, got a sidecar or one of the model's own "
            "files, which would be lost. Choose another name."
        )


def save_baked(policy: LocalPolicy, baked: Baked, output: Path) -> Agreement:
    """Write `baked` to `output`, once it has given the actions of `policy`, its source.

    Raises:
        DisagreementError: It did not, and nothing has been written.
    """
    refuse_overwriting(policy, output)
    if output.suffix.lower() != ".onnx":
        raise BridgeError(
            f"{output}: expected a name that ends in .onnx, got {output.suffix!r}. Change -o; "
            "for source code, run `policy-bridge compile`."
        )
    if (beside := sidecar_path(output)).exists():
        raise BridgeError(
            f"{beside} would be read in place of the sidecar embedded in {output.name}. "
            "Choose another name for the baked model, or remove that file."
        )
    agreement = check_baked(policy, baked)
    if output.exists() and not _is_baked(output):
        warn_user(f"{output} was no baked model, so it is kept as {back_up(output)}.")
    write_atomically(output, baked.model.SerializeToString())
    return agreement


def check_baked(policy: LocalPolicy, baked: Baked) -> Agreement:
    """Compare `baked`, run by onnxruntime alone, with `policy`."""
    spec = baked.spec
    try:
        onnx.checker.check_model(baked.model, full_check=True)
        session = open_session(baked.model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, GraphError) as error:
        raise DisagreementError(f"it is not valid ONNX: {first_line(error)}") from None
    bindings, _ = match_inputs(OnnxModel(policy.model.path, baked.model), spec)
    names = [port.name for port in baked.model.graph.output]

    def run(batch: Batch) -> Step:
        state = batch.state_or_zeros(spec.state_size)
        inputs = encode_rows(spec, bindings, batch.observations, batch.masks or {}, state)
        feeds = {
            name: binding.arrange(inputs.get(name), batch.agents)
            for name, binding in bindings.items()
        }
        try:
            outputs = dict(zip(names, run_session(session, None, feeds), strict=True))
        except GraphError as error:
            raise DisagreementError(f"onnxruntime failed on it: {error}") from None
        actions = {
            action.name: outputs[action.output].reshape(batch.agents, -1)[:, action.columns]
            for action in spec.actions
        }
        states = [outputs[port.output] for port in spec.state_inputs if port.output]
        return Step(actions, states[0] if states else None, {}, "")

    return verify(
        policy, run, [name for name in spec.graph_masked if name in policy.spec.mask_sizes]
    )


def _is_baked(path: Path) -> bool:
    """Whether `bake` wrote it. Such a file can be made again, so it needs no backup."""
    try:
        model = open_model(path)
    except BridgeError:
        return False
    made = model.stored if isinstance(model, OnnxModel) else onnx.ModelProto()
    return (made.producer_name, made.graph.name) == (PRODUCER, GRAPH_NAME)
