"""Raw outputs to named actions, by the same graph nodes that end a policy."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from bridge.arrays import Array
from bridge.checking import CheckedField, Checker
from bridge.errors import BridgeError, listing
from bridge.lowering import Builder
from bridge.lowering.actions import decode_actions
from bridge.lowering.fit import invalid_choices
from bridge.models.sessions import Session, open_session, run_session
from bridge.spec import Action, Categorical, Expose, ExposeWeight, MaskInput, Spec
from bridge.spec.steps import RememberingStep


class Decoder:
    """Decodes what the file's own graph gave, wherever it was run. It never samples."""

    def __init__(self, spec: Spec) -> None:
        exposed = {edit.name for edit in spec.edits if isinstance(edit, Expose | ExposeWeight)}
        for action in spec.actions:
            if action.output in exposed:
                raise BridgeError(
                    f"action {action.name!r}: expected its numbers among the file's own outputs, "
                    f"but they come from the inner tensor {action.output!r}. Get it from "
                    "bridge.load, or from a model made by `policy-bridge bake`."
                )
            if any(isinstance(step, RememberingStep) for step in action.steps):
                raise BridgeError(
                    f"action {action.name!r}: it depends on earlier steps, which a row of outputs "
                    "cannot tell. Get it from bridge.load, or from `policy-bridge bake`."
                )
        read = {action.output for action in spec.actions}
        self.widths = {output.name: output.width for output in spec.outputs if output.name in read}
        # Outside the graph, neither its inner tensors nor its mask inputs can be reached.
        self.spec = spec.replace(
            actions=tuple(map(_without_inner_reading, spec.actions)),
            inputs=tuple(port for port in spec.inputs if not isinstance(port, MaskInput)),
        )
        self.with_logits = [a for a in self.spec.actions if isinstance(a.sampling, Categorical)]
        self._checker = Checker(self.spec)
        self._sessions: dict[tuple[str, ...], Session] = {}

    def decode(self, outputs: object, masks: object = None) -> dict[str, Array]:
        rows = self.check(outputs)
        agents = len(next(iter(rows.values())))
        allowed = {} if masks is None else self._checker.masks(masks, agents) or {}
        self._checker.check_mask_needs(allowed)
        feeds = {f"raw/{name}": array for name, array in rows.items()}
        feeds |= {f"mask/{name}": mask for name, mask in allowed.items()}
        results = run_session(self._session(tuple(sorted(allowed))), None, feeds)
        actions = dict(zip(self.spec.action_spaces.leaves, results, strict=True))
        for name, values in actions.items():
            self._field(f"action {name!r}").check(values.ravel(), unbatched=False)
        return actions

    def probabilities(self, outputs: object) -> dict[str, Array]:
        """For each action whose scores are logits: `[n, choices]`, branches end to end."""
        rows, found = self.check(outputs), {}
        for action in self.with_logits:
            logits = rows[action.output][:, action.columns] / (self.spec.temperature or 1)
            if action.rules == ("threshold",):
                logits = np.stack([np.zeros_like(logits), logits], 2).reshape(len(logits), -1)
            branches = np.split(logits, np.cumsum(action.space.branches)[:-1], axis=1)
            found[action.name] = np.concatenate(list(map(_softmax, branches)), axis=1)
        return found

    def check(self, outputs: object) -> dict[str, Array]:
        """Each output as `[n, width]`. Unnamed, they lie side by side in the sidecar's order."""
        if isinstance(outputs, Mapping):
            if missing := [name for name in self.widths if name not in outputs]:
                raise BridgeError(
                    f"outputs: expected {listing(self.widths)}, got {listing(outputs)}. "
                    f"Add {listing(missing)}."
                )
            rows = {k: self._rows(f"output {k!r}", outputs[k], n) for k, n in self.widths.items()}
        else:
            widths = list(self.widths.values())
            if len(widths) > 1 and _is_list_of_tables(outputs):
                raise BridgeError(
                    "outputs: expected rows, or a dict by name, got a list of arrays that may each "
                    f"be an output or a row. Name them: {listing(self.widths)}."
                )
            joined = self._rows(f"output {listing(self.widths)}", outputs, sum(widths))
            parts = np.split(joined, np.cumsum(widths)[:-1], axis=1)
            rows = dict(zip(self.widths, parts, strict=True))
        if len(counts := {len(array) for array in rows.values()}) > 1:
            raise BridgeError(f"outputs: expected as many rows in each, got {sorted(counts)}.")
        for action in self.spec.actions:
            if (bad := invalid_choices(action, rows[action.output])).size:
                raise BridgeError(
                    f"action {action.name!r}: expected a finished choice within {action.space} in "
                    f"output {action.output!r}, got {bad[0]}. Check that it is this model's output."
                )
        return rows

    def _rows(self, label: str, value: object, width: int) -> Array:
        field = self._field(label, (width,))
        array = field.as_array(value)
        if array.dtype.kind not in "fiub":
            raise field.not_numeric(value)
        if array.ndim < 2:
            array = array.reshape((-1, 1) if width == 1 else (1, -1))
        if not array.size or array[0].size != width:
            raise field.refusal(
                f"expected {width} numbers in each row, got {array[0].size if array.size else 0}. "
                "`policy-bridge inspect` says what each one is."
            )
        array = array.reshape(len(array), width).astype(np.float64)
        if (nan := np.isnan(array)).any():
            raise field.first_bad(array, nan, "numbers")
        return array

    def _field(self, label: str, shape: tuple[int, ...] = ()) -> CheckedField:
        return CheckedField(label, "bad_output", shape, np.dtype(np.float32))

    def _session(self, masked: tuple[str, ...]) -> Session:
        if masked not in self._sessions:
            builder, sizes = Builder(), self.spec.mask_sizes
            # float64, so that large whole numbers come through exactly.
            raw = {k: builder.input(f"raw/{k}", np.float64, (n,)) for k, n in self.widths.items()}
            masks = {name: builder.input(f"mask/{name}", bool, (sizes[name],)) for name in masked}
            for name, value in decode_actions(builder, self.spec, raw, masks).items():
                builder.output(f"action/{name}", value)
            self._sessions[masked] = open_session(builder.finish())
        return self._sessions[masked]


def _without_inner_reading(action: Action) -> Action:
    masks = action.masks if action.reading.has_scores else None
    sampling = None if action.inner else action.sampling
    return replace(action, inner=None, sampling=sampling, masks=masks)


def _is_list_of_tables(outputs: object) -> bool:
    """As `session.run` returns them."""
    return isinstance(outputs, list | tuple) and any(getattr(o, "ndim", 0) > 1 for o in outputs)


def _softmax(logits: Array) -> Array:
    finite = np.nan_to_num(logits, posinf=1e38, neginf=-1e38)
    weights = np.exp(finite - finite.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
