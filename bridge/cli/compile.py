"""`policy-bridge compile`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.bake import reporting_disagreement
from bridge.cli.options import AsJson, ModelFlags, OnnxArgument, with_model_flags
from bridge.cli.output import say, say_json, warn


@with_model_flags
def compile_model(
    model: OnnxArgument,
    to: Annotated[
        str,
        typer.Option(
            "--to", metavar="gdscript|csharp|c|cpp", help="The language.", show_default=False
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="The file to write, which also names the class; by default NAME.policy.gd, "
            "NamePolicy.cs, NAME_policy.c or NAME.policy.hpp, beside the model.",
        ),
    ] = None,
    native: Annotated[
        bool, typer.Option("--native", help="With gdscript: also build an extension, for speed.")
    ] = False,
    platform: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="With --native: host (the default), linux, windows, macos, android, all, or one "
            "processor's, such as linux-arm64. Repeatable.",
        ),
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Do not run the result, even if its tools are here.")
    ] = False,
    *,
    flags: ModelFlags,
    as_json: AsJson = False,
) -> None:
    """Make one GDScript, C#, C or C++ file that is the whole policy, with no dependency.

    The result is run and compared with the model, if Godot, .NET or a compiler is found.
    """
    from bridge.compiler import compile_policy, language_named
    from bridge.compiler.native_platforms import platforms_named
    from bridge.loading import open_policy

    language = language_named(to)
    platforms = platforms_named(platform or ()) if native or platform else ()
    given = flags.read()
    policy = open_policy(model, given)
    settings = [file for file in (given.config, given.statistics) if isinstance(file, Path)]
    source = policy.model.path
    output = output or source.with_name(language.file_name(source.stem))
    with reporting_disagreement(output, as_json):
        compiled = compile_policy(
            policy,
            language,
            output,
            check=not no_check,
            platforms=platforms,
            settings=settings,
            flags=flags.names(),
        )
    agreement, written = compiled.agreement, " and ".join(map(str, compiled.files))
    of_extension: dict[str, object] = {}
    if extension := compiled.extension:
        libraries = {each.name: str(path) for each, path in extension.library_paths().items()}
        of_extension = {"extension": str(extension.path), "libraries": libraries}
        written = f"{output}, and {extension.path} for {', '.join(libraries)}"
    if as_json:
        say_json(
            {
                "ok": True,
                "output": str(output),
                "files": list(map(str, compiled.files)),
                "language": language.name,
                "check": agreement and dataclasses.asdict(agreement),
                "not_checked": "--no-check was given" if no_check else compiled.obstacle,
                **of_extension,
            }
        )
    elif agreement:
        say(f"Wrote {written}. Checked with {language.tools}: {agreement}.")
    else:
        say(
            f"Wrote {written}, but {'did' if no_check else 'could'} not check it against the model."
        )
    if compiled.obstacle:
        warn(f"warning: the compiled policy was not run: {compiled.obstacle}")


def godot_loops(folder: Path) -> None:
    """For the Godot add-on alone: build its loops over a crowd in `folder`."""
    from bridge.compiler.native import provide_loops

    say_json({"extension": str(provide_loops(folder))})
