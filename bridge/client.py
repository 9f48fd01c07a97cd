"""A policy that runs in a server. Nothing here imports onnx or onnxruntime."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge.arrays import Array, Shape
from bridge.checking import Batch, Checker, all_finite
from bridge.errors import BridgeError, brief, listing
from bridge.files import StrPath
from bridge.policy import Actions, Masks, Policy, Step
from bridge.spec import Spec
from bridge.wire.binary import NO_SEED, HeaderCache, MessageLayout, places_in
from bridge.wire.caller import Caller
from bridge.wire.description import read_description

_MAX_LAYOUTS = 1024
_ONE_PLAIN_AGENT = 1, True, None, None, ()  # as `run` keys its layouts


def connect(
    address: str,
    *,
    policy: str | None = None,
    timeout: float = 5.0,
    token: str | None = None,
    server_key: StrPath | None = None,
    client_key: StrPath | None = None,
) -> "RemotePolicy":
    """Use a policy that `policy-bridge serve` runs, as if `load` had opened it.

    A request whose connection is lost is sent again, so a restart within `timeout` goes unseen.
    When the server's policy is replaced, agents with memory start afresh and `revision` changes.

    Args:
        address: Such as "tcp://127.0.0.1:5577".
        policy: Its name, where the server has several.
        timeout: The seconds that any one request may take.
        token: The server's token. The default is the variable POLICY_BRIDGE_TOKEN.
        server_key: For CURVE, the server's `.key` file.
        client_key: For CURVE, this client's `.key_secret` file.

    Raises:
        BridgeError: The server refused, or with the code "timeout" did not answer in time.
    """
    if not isinstance(policy, str | None):
        raise BridgeError(f"policy: expected a name, got {brief(policy)}.")
    caller = Caller(address, timeout, token=token, server_key=server_key, client_key=client_key)
    try:
        return RemotePolicy(caller, policy)
    except BaseException:
        caller.close()
        raise


class _ReplyPlan(NamedTuple):
    """What a reply's header says: the place of each array among its tensors."""

    layout: MessageLayout
    revision: str
    agents: int
    actions: list[tuple[str, int]]
    state: int | None
    extras: list[tuple[str, int]]
    first_row: list[tuple[str, Shape, np.dtype[Any], int]]
    must_be_finite: list[int]


class _Reply(bytearray):
    """The memory behind a Step's arrays. A state's `base` leads here, and so to its revision."""

    __slots__ = ("revision",)
    revision: str


class RemotePolicy(Policy):
    """What `connect` returns. Close it, or use it in a `with` block."""

    def __init__(self, caller: Caller, name: str | None) -> None:
        self._caller, self._name = caller, name
        super().__init__(*self._describe())
        self._observations = [observation.name for observation in self.spec.observations]
        self._forms = [
            (o.name, o.space.array_dtype, o.space.array_shape) for o in self.spec.observations
        ]
        self._layouts: dict[object, MessageLayout] = {}
        self._reply_plans = HeaderCache(self._plan_reply)

    def act(self, obs: Any, *, masks: Masks | None = None, seed: int | None = None) -> Actions:
        is_plain = masks is None and seed is None and not self._has_memory
        layout = self._layouts.get(_ONE_PLAIN_AGENT)
        if not (is_plain and layout and (arrays := self._ready_to_send(obs, 0))):
            return super().act(obs, masks=masks, seed=seed)
        plan, message = self._exchange(layout, arrays, NO_SEED, 1)
        actions, reply = {}, bytearray(message)
        for name, shape, dtype, start in plan.first_row:
            value = np.ndarray(shape, dtype, reply, start)
            actions[name] = value.item() if not shape and dtype.kind == "i" else value
        return actions

    def step(
        self,
        obs: Any,
        *,
        state: Any = None,
        masks: Masks | None = None,
        seed: int | None = None,
        extras: Sequence[str] = (),
    ) -> Step:
        if state is None:
            is_plain = masks is None and seed is None and type(extras) is tuple and not extras
            # The first call is checked here too, so that its warnings reach the caller.
            if is_plain and self._layouts and (arrays := self._ready_to_send(obs, 1)):
                return self.run(Batch(len(arrays[0]), arrays))
            return self.run(self.checker.batch(obs, None, masks, seed, extras))
        revision = self.revision
        if _revision_behind(state) in (None, revision):
            batch = self.checker.batch(obs, state, masks, seed, extras)
            try:
                return self.run(batch._replace(revision=revision))
            except BridgeError as error:
                if error.code != "stale_state":
                    raise
        return self.run(self.checker.batch(obs, None, masks, seed, extras))

    def run(self, batch: Batch) -> Step:
        agents, arrays, state, masks, seed, extras, revision = batch
        if masks:
            arrays = [*arrays, *masks.values()]
        if state is not None:
            arrays = [*arrays, state]
        key = agents, state is None, revision, masks and tuple(masks), extras
        layout = self._layouts.get(key) or self._plan_request(key, batch, arrays)
        plan, message = self._exchange(layout, arrays, NO_SEED if seed is None else seed, agents)
        reply = _Reply(message)
        reply.revision = plan.revision
        tensors = plan.layout.unpack(reply)
        return Step(
            {name: tensors[place] for name, place in plan.actions},
            None if plan.state is None else tensors[plan.state],
            {name: tensors[place] for name, place in plan.extras} if extras else {},
            plan.revision,
        )

    def close(self) -> None:
        """Return at once. Calls in progress on other threads fail with the code "closed"."""
        self._caller.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling connects again."""
        return RemotePolicy, (self._caller, self._name)

    def __repr__(self) -> str:
        return f"<Policy at {self._caller.address}: {', '.join(self.spec.action_spaces.leaves)}>"

    def _ready_to_send(self, obs: Any, batch_axes: int) -> list[Array] | None:
        """Arrays that need no conversion. The server checks their numbers, in the same words."""
        if type(obs) is not dict:
            obs = {self._observations[0]: obs}
        if len(obs) != len(self._forms) or self.checker.mask_needs:
            return None
        arrays: list[Array] = []
        for name, dtype, shape in self._forms:
            array = obs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype:
                return None
            if array.shape[batch_axes:] != shape:
                return None
            if batch_axes and not (array.ndim and 0 < len(array) == len((arrays or [array])[0])):
                return None
            arrays.append(array)
        return arrays

    def _exchange(
        self, layout: MessageLayout, arrays: list[Array], seed: int, agents: int
    ) -> tuple[_ReplyPlan, bytes]:
        message, header = self._caller.call(layout, arrays, seed)
        plan = self._reply_plans[header]
        if plan.agents != agents or len(message) != plan.layout.size:
            raise self._caller.bad_reply(f"it does not hold one row for each of {agents} agents")
        for place in plan.must_be_finite:
            shape, dtype, start = plan.layout.views[place]
            if not all_finite(np.ndarray(shape, dtype, message, start)):
                raise self._caller.bad_reply(f"{plan.layout.names[place]} holds NaN or infinity")
        if plan.revision != self.revision:
            self._adopt(*self._describe())
        return plan, message

    def _describe(self) -> tuple[Spec, str]:
        reply = self._caller.ask("describe", self._name)
        try:
            return read_description(reply, self._caller.address), str(reply["policy"]["revision"])
        except (LookupError, TypeError, ValueError):
            raise self._caller.bad_reply("it describes no policy") from None

    def _adopt(self, spec: Spec, revision: str) -> None:
        """Follow a reload. Batches keep their order, as other threads may be holding some."""
        by_name = {observation.name: observation for observation in spec.observations}
        if by_name.keys() != set(self._observations):
            raise self._caller.bad_reply(f"its observations have become {listing(by_name)}")
        ordered = tuple(by_name[name] for name in self._observations)
        self.checker = Checker(spec.replace(observations=ordered))
        self.spec, self.revision, self._has_memory = spec, revision, spec.state_size > 0
        for cached in ("observation_space", "action_space"):
            vars(self).pop(cached, None)

    def _plan_request(self, key: object, batch: Batch, arrays: list[Array]) -> MessageLayout:
        names = [f"obs/{name}" for name in self._observations]
        names += [f"mask/{name}" for name in batch.masks or ()]
        names += [] if batch.state is None else ["state"]
        fields = {"policy": self._name, "revision": batch.revision, "extras": batch.extras or None}
        layout = self._caller.layout(fields, dict(zip(names, arrays, strict=True)))
        if len(self._layouts) >= _MAX_LAYOUTS:
            self._layouts.clear()
        self._layouts[key] = layout
        return layout

    def _plan_reply(self, header: bytes) -> _ReplyPlan:
        fields, layout = self._caller.read_header(header)
        actions, revision = places_in(layout.names, "action/"), fields.get("revision")
        views = {name: layout.views[place] for name, place in actions}
        agents = max((shape[0] for shape, _, _ in views.values() if shape), default=0)
        expected = {a.name: ((agents, *a.space.array_shape), a.dtype) for a in self.spec.actions}
        if {k: view[:2] for k, view in views.items()} != expected or not isinstance(revision, str):
            raise self._caller.bad_reply(
                f"it lacks a revision or the actions {listing(expected)} in their shapes and types"
            )
        state = layout.names.index("state") if "state" in layout.names else None
        size, shape = self.spec.state_size, None if state is None else layout.tensors[state].shape
        if revision == self.revision and shape != ((agents, size) if size else None):
            raise self._caller.bad_reply(f"it does not hold a state of {size} numbers an agent")
        first_row = [(name, view[0][1:], *view[1:]) for name, view in views.items()]
        extras = places_in(layout.names, "extra/")
        decisive = [place for _, place in actions] + ([] if state is None else [state])
        floats = [place for place in decisive if layout.tensors[place].dtype.kind == "f"]
        return _ReplyPlan(layout, revision, agents, actions, state, extras, first_row, floats)


def _revision_behind(state: object) -> str | None:
    """Known for a reply's own state and any slice of it; None for a copy."""
    while isinstance(state, np.ndarray):
        state = state.base
    return state.revision if isinstance(state, _Reply) else None
