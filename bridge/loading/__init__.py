"""From a path and the user's arguments to a policy."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bridge.errors import BridgeError, brief
from bridge.files import StrPath, as_path
from bridge.loading.stored import embedded_spec, stored_spec, warn_if_set_aside
from bridge.local_policy import LocalPolicy
from bridge.lowering import MismatchError
from bridge.models import Model, open_model
from bridge.models.sessions import Hardware
from bridge.readers import read_spec, unknown_exporter
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.rename import rename_actions
from bridge.spec import NamedSpaces, Spec
from bridge.spec.labels import labelled, without_labels
from bridge.spec.space_forms import read_spaces

if TYPE_CHECKING:
    import gymnasium


@dataclass(frozen=True)
class Resolved:
    """A model and the Spec that describes it.

    Attributes:
        source: Where the whole Spec came from, in words.
    """

    model: Model
    spec: Spec
    source: str
    is_from_reader: bool = False

    def open(self, hardware: Hardware | None = None) -> LocalPolicy:
        """The policy, once the Spec has been checked against the graph."""
        try:
            return LocalPolicy(self.model, self.spec, hardware)
        except MismatchError as error:
            raise BridgeError(
                f"{self.model.path} does not fit {self.source}: {error}. If the model has changed, "
                "describe it again with `policy-bridge init MODEL --force` and its spaces.",
                "spec_mismatch",
            ) from None


def load(
    path: StrPath,
    *,
    action_space: "gymnasium.Space[Any] | None" = None,
    observation_space: "gymnasium.Space[Any] | None" = None,
    algorithm: str | None = None,
    config: StrPath | None = None,
    statistics: StrPath | None = None,
    threads: int = 1,
    provider: str | None = None,
) -> LocalPolicy:
    """Open an exported policy.

    Its description comes from the sidecar beside it, else from its own metadata, else from the
    reader for its exporter. Giving anything that describes it runs the reader afresh.

    Args:
        path: An ONNX or TFLite file.
        action_space: As in training. A Dict's order counts, so build it from a list of pairs.
        observation_space: As in training; needed where observations were joined or encoded.
        algorithm: Such as "sac", where the file cannot show it.
        config: The trainer's deployment settings, such as a `deploy.yaml`, or "embedded" for
            those in the model's metadata. The policy then takes one frame of each term.
        statistics: The mean and variance of a normaliser that stayed outside the graph.
        threads: How many threads one run may use.
        provider: An onnxruntime execution provider, such as "CUDA". The default is the CPU.

    Raises:
        BridgeError: The file cannot be read, or something must be given that was not.
    """
    given = LoadArguments(
        _spaces(action_space, "action_space", "action"),
        _spaces(observation_space, "observation_space", "obs"),
        _algorithm(algorithm),
        *_settings(config, statistics),
    )
    return open_policy(as_path(path, "path"), given, Hardware.choose(threads, provider))


def arguments_from_flags(
    action_space: str | None,
    observation_space: str | None,
    algorithm: str | None,
    config: str | None = None,
    statistics: Path | None = None,
) -> LoadArguments:
    """The arguments of `load`, from the command line's JSON texts or files."""
    return LoadArguments(
        None if action_space is None else read_spaces(action_space, "--action-space", "action"),
        None
        if observation_space is None
        else read_spaces(observation_space, "--observation-space", "obs"),
        _algorithm(algorithm),
        *_settings(config, statistics),
    )


def open_policy(path: Path, given: LoadArguments, hardware: Hardware | None = None) -> LocalPolicy:
    return resolve(path, given).open(hardware)


def resolve(
    path: Path, given: LoadArguments, *, afresh: bool = False, to_replace: bool = False
) -> Resolved:
    """Open the model and find its Spec. One source supplies all of it, never a merge.

    A stored sidecar is used unless something is `given`, which runs the reader.

    Args:
        afresh: Run the reader anyway. Failing that, prefer the embedded sidecar to the one beside.
        to_replace: The caller will replace the sidecar, so do not warn that it was set aside.
    """
    model = open_model(path)
    if not (given or afresh) and (stored := stored_spec(model)):
        return Resolved(model, *stored)
    found = described_by(lambda arguments: _read(model, arguments, afresh=afresh), given)
    if found.is_from_reader and not to_replace:
        warn_if_set_aside(model, found.spec)
    return found


def described_by(read: Callable[[LoadArguments], Resolved], given: LoadArguments) -> Resolved:
    """What `read` finds, with the game's labels. A reader itself goes by the trained order."""
    found = read(unlabelled(given))
    return replace(found, spec=labelled(found.spec, given.observations, given.actions))


def unlabelled(given: LoadArguments) -> LoadArguments:
    observations, actions = without_labels(given.observations), without_labels(given.actions)
    return replace(given, observations=observations, actions=actions)


def _read(model: Model, given: LoadArguments, *, afresh: bool) -> Resolved:
    def renamed() -> Resolved | None:
        stored = (embedded_spec(model) if afresh else None) or stored_spec(model)
        if stored is None:
            return None
        return Resolved(model, rename_actions(stored.spec, given, stored.source), stored.source)

    try:
        spec = read_spec(model, given)
    except BridgeError:
        # A sidecar may be older than the reader, which would otherwise end its use.
        with contextlib.suppress(BridgeError):
            if not afresh and (found := renamed()):
                return found
        raise
    if spec is not None:
        return Resolved(model, spec, f"the reader for {spec.exporter}", is_from_reader=True)
    if found := renamed():
        return found
    raise unknown_exporter(model, given)


def _spaces(space: object, argument: str, bare_name: str) -> NamedSpaces | None:
    if space is None:
        return None
    from bridge.spec.gym_spaces import from_gym  # Gymnasium is slow to import

    return from_gym(space, argument, bare_name)


def _settings(
    config: StrPath | None, statistics: StrPath | None
) -> tuple[Path | Literal["embedded"] | None, Path | None]:
    saved = None if statistics is None else as_path(statistics, "statistics")
    if config == "embedded":
        return "embedded", saved
    return None if config is None else as_path(config, "config"), saved


def _algorithm(name: object) -> str | None:
    if name is not None and not isinstance(name, str):
        raise BridgeError(f'algorithm: expected a name such as "sac", got {brief(name)}.')
    return None if name is None else name.strip().lower()
