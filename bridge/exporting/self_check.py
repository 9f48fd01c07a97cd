"""Playing an export, as it will be written, against the trainer that it came from."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, listing
from bridge.local_policy import LocalPolicy
from bridge.models import OnnxModel
from bridge.policy import Step
from bridge.spec import Spec
from bridge.traces import Trace
from bridge.verifying import Agreement, DisagreementError, Tick, compare, play_made_up

if TYPE_CHECKING:
    from bridge.exporting.torch_graphs import Draft


def check_against_trainer(path: Path, content: bytes, draft: "Draft") -> Agreement:
    """Refuse the file's `content` unless a crowd, with resets, gets the trainer's actions."""
    spec, model = draft.spec, OnnxModel.parse(path, content)
    if random_ops := model.random_ops_before(model.output_names):
        raise BridgeError(
            f"model: expected deterministic actions, but it draws them ({listing(random_ops)}). "
            "Export a module that returns the distribution's mode."
        )
    try:
        policy, masked = LocalPolicy(model, spec), spec.mask_sizes if draft.takes_masks else {}
        ticks = list(play_made_up(policy, masked, known=draft.known_rows))
    except BridgeError as error:
        raise BridgeError(f"the export does not run, so nothing was written: {error}") from None
    if not ticks:
        raise BridgeError(
            "model: expected finite actions, got NaN or infinity, so nothing was written. "
            "If training diverged, use an earlier checkpoint."
        )
    expected = draft.trainer_actions(_as_trace(spec, ticks, masked))
    ends = np.cumsum([tick.batch.agents for tick in ticks])
    steps = (
        Step({name: rows[start:end] for name, rows in expected.items()}, None, {}, policy.revision)
        for start, end in zip([0, *ends], ends, strict=False)
    )
    try:
        return compare(policy, ticks, steps)
    except DisagreementError as error:
        raise BridgeError(
            "the export differs from the trainer, so nothing was written. With the export as the "
            f"source, {error}. Look for a policy that overrides how actions are chosen, or for an "
            "`if` on a tensor's value, of which tracing keeps one branch. Memory must be in "
            "buffers shaped [1, ...] or [layers, 1, size], or be passed in (state_size).",
            "export_mismatch",
        ) from None


def _as_trace(spec: Spec, ticks: list[Tick], mask_sizes: dict[str, int]) -> Trace:
    names = spec.observation_spaces.leaves

    def columns(tick: Tick) -> dict[str, Array]:
        observations = dict(zip(names, tick.batch.observations, strict=True))
        allowed = {name: np.ones((len(tick.agent), n), bool) for name, n in mask_sizes.items()}
        masks = tick.batch.masks or allowed
        return Trace(observations, tick.step.actions, masks, tick.reset, tick.agent).columns

    parts = [columns(tick) for tick in ticks]
    return Trace.from_columns({key: np.concatenate([p[key] for p in parts]) for key in parts[0]})
