"""The interface that local and remote policies share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from bridge.arrays import Array
from bridge.checking import Batch, Checker
from bridge.errors import BridgeError, brief
from bridge.noise import next_seed
from bridge.spec import Spec

if TYPE_CHECKING:
    import gymnasium

Actions = dict[str, Any]
Masks = Mapping[str, Any]
_PolicyT = TypeVar("_PolicyT", bound="Policy")


@dataclass(slots=True, eq=False)
class Step:
    """The result of one step for n agents. It belongs to the caller.

    Attributes:
        actions: Arrays of n rows, by name.
        state: float32 `[n, state_size]` to pass to the next step; None without memory.
        extras: The outputs that were asked for, by name.
        revision: The revision of the policy that answered.
    """

    actions: dict[str, Array]
    state: Array | None
    extras: dict[str, Array]
    revision: str


class Policy(ABC):
    """Turns named observations into named actions. Several threads may call one at once.

    Attributes:
        spec: How observations and actions meet the model.
        revision: A hash of the model and its Spec.
    """

    def __init__(self, spec: Spec, revision: str) -> None:
        self.spec = spec
        self.revision = revision
        self.checker = Checker(spec)
        self._has_memory = spec.state_size > 0

    @cached_property
    def observation_space(self) -> "gymnasium.Space[Any]":
        from bridge.spec.gym_spaces import to_gym  # Gymnasium is slow to import

        return to_gym(self.spec.observation_spaces)

    @cached_property
    def action_space(self) -> "gymnasium.Space[Any]":
        from bridge.spec.gym_spaces import to_gym

        return to_gym(self.spec.action_spaces)

    @property
    def normalized(self) -> Collection[str]:
        """The observations that it is known to normalise itself. Internal."""
        return ()

    def act(self, obs: Any, *, masks: Masks | None = None, seed: int | None = None) -> Actions:
        """One agent's actions, from a policy without memory.

        Args:
            obs: Arrays or lists by name, as the environment made them; a lone one may be bare.
            masks: Booleans by action name, true for allowed, branches joined end to end.
            seed: Draw from the trainer's distribution. Without it, the action is deterministic.

        Returns:
            An int for each Discrete action, and an array for each other.

        Raises:
            BridgeError: The input does not fit, or the policy has memory and needs `agent()`.
        """
        if self._has_memory:
            raise BridgeError(
                f"act() keeps no memory, but this policy remembers {self.spec.state_size} numbers "
                "from step to step. Use `agent = policy.agent()` and `agent.act(obs)`, or step()."
            )
        batch = self.checker.batch(obs, None, masks, seed, unbatched=True)
        return first_row(self.run(batch).actions)

    def step(
        self,
        obs: Any,
        *,
        state: Any = None,
        masks: Masks | None = None,
        seed: int | None = None,
        extras: Sequence[str] = (),
    ) -> Step:
        """One step for n agents: as `act`, but every array has n rows.

        Args:
            state: The last step's. None starts every agent afresh, a row of zeros that agent.
            extras: Names from `spec.extras`, such as "value", to return in `Step.extras`.
        """
        return self.run(self.checker.batch(obs, state, masks, seed, extras))

    def agent(self, *, seed: int | None = None) -> "Agent":
        """One agent that carries its own memory, and with `seed` samples its actions."""
        return Agent(self, None if seed is None else self.checker.seed(seed))

    @abstractmethod
    def run(self, batch: Batch) -> Step:
        """Answer input that `checker` has passed. Internal: call `step`."""

    def close(self) -> None:  # noqa: B027 - only a remote policy holds anything to release
        """Release the connection, if there is one."""

    def __enter__(self: _PolicyT) -> _PolicyT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Agent:
    """One agent's memory and seed, made by `Policy.agent`. Use each from one thread at a time."""

    def __init__(self, policy: Policy, seed: int | None) -> None:
        self._policy = policy
        self._seed = seed
        self._state: Array | None = None
        self._revision: str | None = None

    def act(self, obs: Any, *, masks: Masks | None = None) -> Actions:
        """As `Policy.act`. A refused call leaves the agent as it was."""
        policy = self._policy
        batch = policy.checker.batch(obs, None, masks, self._seed, unbatched=True)
        step = policy.run(batch) if self._state is None else self._remembering(batch)
        self._state, self._revision = step.state, step.revision
        if self._seed is not None:
            self._seed = next_seed(self._seed)
        return first_row(step.actions)

    def reset(self) -> None:
        """Forget everything, as at the start of an episode. The seed runs on."""
        self._state = None

    def _remembering(self, batch: Batch) -> Step:
        try:
            return self._policy.run(batch._replace(state=self._state, revision=self._revision))
        except BridgeError as error:
            if error.code != "stale_state":
                raise
        # The model was replaced, and the new one cannot read the old one's memory.
        return self._policy.run(batch)


def stale_state(theirs: str | None, ours: str) -> BridgeError:
    return BridgeError(
        f"state: expected one from revision {ours}, got one from {brief(theirs)}. The policy was "
        "replaced: describe it again, and repeat the request without state.",
        "stale_state",
    )


def first_row(actions: Mapping[str, Array]) -> Actions:
    """The first agent's actions, with a lone choice as a plain int."""
    return {
        name: rows.item(0) if rows.ndim == 1 and rows.dtype.kind == "i" else rows[0, ...]
        for name, rows in actions.items()
    }
