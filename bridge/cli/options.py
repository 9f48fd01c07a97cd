"""The arguments that several commands share. Importing this loads no runtime."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from bridge.readers.load_arguments import LoadArguments

OnnxArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)
]
ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX or TFLite file.", show_default=False)
]
ActionSpace = Annotated[
    str | None,
    typer.Option(
        "--action-space",
        metavar="SPACE",
        help="The action space of training, such as move:box:2,jump:discrete:2, or as JSON or "
        "a file. The order of its keys counts.",
    ),
]
ObservationSpace = Annotated[
    str | None,
    typer.Option(
        "--observation-space",
        metavar="SPACE",
        help="The observation space of training, in the same forms.",
    ),
]
Algorithm = Annotated[
    str | None,
    typer.Option(
        "--algorithm", metavar="NAME", help="The training algorithm, where the file cannot show it."
    ),
]
Config = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="FILE|embedded",
        help="The trainer's deployment settings, such as deploy.yaml, or those inside the model.",
    ),
]
Statistics = Annotated[
    Path | None,
    typer.Option(
        "--statistics",
        metavar="FILE",
        help="The mean and variance of a normaliser that stayed outside the graph.",
    ),
]
Threads = Annotated[int, typer.Option("--threads", help="Threads for each run of a model.")]
Provider = Annotated[
    str | None,
    typer.Option("--provider", metavar="NAME", help="An onnxruntime provider, such as CUDA."),
]
ServerKey = Annotated[
    Path | None, typer.Option(metavar="FILE", help="For CURVE, the server's .key file.")
]
ClientKey = Annotated[
    Path | None, typer.Option(metavar="FILE", help="For CURVE, your .key_secret file.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON for programs to read.")]


@dataclass(frozen=True)
class ModelFlags:
    """The flags that describe a model, as typed. Every command that takes a model has them."""

    action_space: ActionSpace = None
    observation_space: ObservationSpace = None
    algorithm: Algorithm = None
    config: Config = None
    statistics: Statistics = None

    def names(self) -> list[str]:
        """Those that were given."""
        return [f"--{name.replace('_', '-')}" for name, value in vars(self).items() if value]

    def read(self) -> "LoadArguments":
        from bridge.loading import arguments_from_flags

        return arguments_from_flags(**vars(self))


def with_model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the options of `ModelFlags`, in the place of its parameter `flags`."""
    shared = inspect.signature(ModelFlags).parameters
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for parameter in (shared.values() if own.name == "flags" else [own])
    ]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(flags=ModelFlags(**{name: options.pop(name) for name in shared}), **options)

    # typer reads both.
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
