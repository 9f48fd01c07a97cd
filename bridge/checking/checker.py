"""A whole call's input, checked against a Spec."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.checking.fields import MaskField, observation_field
from bridge.checking.numbers import CheckedField
from bridge.errors import BridgeError, brief, listing, suggestion, warn_user
from bridge.limits import SEED_LIMIT
from bridge.spec import Spec


class Batch(NamedTuple):
    """Input that is known to fit. Every array has `agents` rows.

    Attributes:
        observations: In the Spec's order.
        masks: For some or all of the actions that take one.
        revision: Of the policy that produced `state`, where the caller knows it.
    """

    agents: int
    observations: list[Array]
    state: Array | None = None
    masks: dict[str, Array] | None = None
    seed: int | None = None
    extras: tuple[str, ...] = ()
    revision: str | None = None

    def state_or_zeros(self, size: int) -> Array:
        return np.zeros((self.agents, size), np.float32) if self.state is None else self.state

    def mask_or_all_allowed(self, action: str, size: int) -> Array:
        mask = self.masks.get(action) if self.masks else None
        return np.ones((self.agents, size), bool) if mask is None else mask


class Checker:
    """Checks calls against one Spec. Threads may share it.

    Attributes:
        mask_needs: The actions whose missing mask is refused, or has yet to be warned of.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.observations = {entry.name: observation_field(entry) for entry in spec.observations}
        maskable = spec.mask_sizes
        self._masks = {a.name: MaskField(a) for a in spec.actions if a.name in maskable}
        self.mask_needs = spec.mask_needs
        self._state = CheckedField("state", "bad_state", (spec.state_size,), np.dtype(np.float32))
        self._groups = {group.name: group.type for group in spec.observation_groups}
        self._sampling_obstacle = spec.sampling_obstacle

    def batch(
        self,
        obs: object,
        state: object = None,
        masks: object = None,
        seed: object = None,
        extras: object = (),
        *,
        unbatched: bool = False,
    ) -> Batch:
        """Check a call for many agents, or with `unbatched` for one, with no first axis."""
        fields = self.observations
        named = obs if type(obs) is dict and obs.keys() == fields.keys() else self._by_name(obs)
        arrays = []
        for name, field in fields.items():  # a comprehension costs a call before Python 3.12
            arrays.append(field.check(named[name], unbatched=unbatched))
        agents = len(arrays[0])
        if len(arrays) > 1:
            for field, array in zip(fields.values(), arrays, strict=True):
                self._same_rows(field, array, agents)
        if self.mask_needs:
            self.check_mask_needs(masks)
        if state is masks is seed is None and type(extras) is tuple and not extras:
            return Batch(agents, arrays)
        checked_masks = None if masks is None else self.masks(masks, agents, unbatched=unbatched)
        return Batch(
            agents,
            arrays,
            None if state is None else self._check_state(state, agents),
            checked_masks,
            None if seed is None else self.seed(seed),
            self._check_extras(extras, plain=seed is None and checked_masks is None),
        )

    def masks(
        self, masks: object, agents: int, *, unbatched: bool = False
    ) -> dict[str, Array] | None:
        """The masks that were given, by action; None if there are none."""
        if not isinstance(masks, Mapping):
            raise BridgeError(
                f"masks: expected a dict from action names ({listing(self._masks)}) to booleans, "
                f"got {brief(masks)}.",
                "bad_mask",
            )
        checked = {}
        for name, mask in masks.items():
            if name not in self._masks:
                raise self._unmaskable(name)
            if mask is not None:
                field = self._masks[name]
                checked[name] = self._same_rows(
                    field, field.check(mask, unbatched=unbatched), agents
                )
        return checked or None

    def seed(self, seed: object) -> int:
        """`seed` as an int, if it is one and this policy can sample."""
        if isinstance(seed, float) and seed.is_integer():
            seed = int(seed)
        if (
            isinstance(seed, bool)
            or not isinstance(seed, int | np.integer)
            or not 0 <= seed < SEED_LIMIT
        ):
            raise BridgeError(
                f"seed: expected a whole number from 0 to 2^53 - 1, got {brief(seed)}.", "bad_seed"
            )
        if self._sampling_obstacle:
            raise BridgeError(
                f"seed: {self._sampling_obstacle.rstrip('.')}. "
                "Leave out the seed to get the deterministic action.",
                "cannot_sample",
            )
        return int(seed)

    def _by_name(self, obs: object) -> Mapping[str, Any]:
        fields = self.observations
        if isinstance(obs, Mapping) or (self._groups.get("") == "tuple" and _is_sequence(obs)):
            named = dict(self._flatten(obs, ""))
        elif len(fields) == 1:
            return dict.fromkeys(fields, obs)
        else:
            raise BridgeError(
                f"obs: expected a dict with the observations {listing(fields)}, got {brief(obs)}. "
                "Pass each by name.",
                "bad_observation",
            )
        missing = [name for name in fields if name not in named]
        unknown = [name for name in named if name not in fields]
        if not missing and not unknown:
            return named
        if unknown:
            problem = f"observation {brief(unknown[0])} is unknown"
            fix = suggestion(unknown[0], missing) or (
                " Rename it." if missing else " Leave it out."
            )
        else:
            problem, fix = f"observation {missing[0]!r} is missing", " Add it."
        raise BridgeError(
            f"{problem}: expected {listing(fields)}, got {listing(named)}.{fix}", "bad_observation"
        )

    def _flatten(self, container: Any, group: str) -> Iterable[tuple[str, Any]]:
        members = container.items() if isinstance(container, Mapping) else enumerate(container)
        for key, value in members:
            name = f"{group}/{key}" if group else str(key)
            kind = self._groups.get(name) if name else None
            if (kind and isinstance(value, Mapping)) or (kind == "tuple" and _is_sequence(value)):
                yield from self._flatten(value, name)
            else:
                yield name, value

    def _same_rows(self, field: CheckedField, array: Array, agents: int) -> Array:
        if len(array) != agents:
            raise field.refusal(
                f"expected {agents} rows, as observation {next(iter(self.observations))!r} has, "
                f"got {len(array)}. Give every array one row for each agent."
            )
        return array

    def _check_state(self, state: object, agents: int) -> Array:
        if self._state.shape == (0,):
            raise self._state.refusal(
                f"expected none, as this policy has no memory, got {brief(state)}. Leave it out."
            )
        return self._same_rows(self._state, self._state.check(state, unbatched=False), agents)

    def check_mask_needs(self, masks: object) -> None:
        """Refuse the lack of a mask that is required, and warn once of one that training had."""
        given = {} if masks is None else masks
        if not (isinstance(given, Mapping) and given.keys() <= self._masks.keys()):
            return  # `masks` has a better refusal
        needs = self.mask_needs
        missing = [name for name in needs if given.get(name) is None]
        if required := [name for name in missing if needs[name] == "required"]:
            raise BridgeError(
                f"masks: expected one for {listing(required)}, as the sidecar requires, got none. "
                "Pass masks that are true for the allowed choices.",
                "bad_mask",
            )
        if missing:
            self.mask_needs = {name: need for name, need in needs.items() if need == "required"}
            warn_user(
                f"masks: the network takes one for {listing(missing)}, but got none, so it may "
                "make choices that training forbade. Pass the masks. If training used none, run "
                "`policy-bridge init MODEL --optional-masks`."
            )

    def _unmaskable(self, name: object) -> BridgeError:
        actions = self._spec.action_spaces.leaves
        if name not in actions:
            problem = f"there is no such action.{suggestion(name, actions)}"
        elif actions[str(name)].branches:
            problem = (
                "the file gives only the finished choice, so its scores are out of reach. "
                "Export the policy with its scores, as `policy-bridge export` does."
            )
        else:
            problem = "only choices can be masked, and this action is a Box. Leave it out."
        return BridgeError(
            f"mask {brief(name)}: {problem} The actions that take a mask: {listing(self._masks)}.",
            "bad_mask",
        )

    def _check_extras(self, extras: object, *, plain: bool) -> tuple[str, ...]:
        known = {extra.name: extra for extra in self._spec.extras}
        names = list(extras) if isinstance(extras, list | tuple | set) else [extras]
        for name in () if extras is None else names:
            if not isinstance(name, str) or name not in known:
                raise BridgeError(
                    f"extras: expected names among {listing(known)}, got {brief(name)}."
                    f"{suggestion(name, known)}",
                    "unknown_extra",
                )
            if known[name].describes_mode and not plain:
                raise BridgeError(
                    f"extras: {name!r} describes the unmasked, deterministic action, but a seed or "
                    "a mask was given. Ask for it in a call without them.",
                    "unknown_extra",
                )
        return tuple(name for name in known if name in names)


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple)
