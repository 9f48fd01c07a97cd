"""Every public name, argument and flag of whichever `bridge` is imported."""

import inspect
import json
import re
from pathlib import Path

import typer

import bridge
from bridge.cli import app

ROOT = Path(bridge.__file__).resolve().parents[1]
# Where each engine's public names stand, and what declares one.
ENGINES = {
    "engine_adapters/godot/addons/policy_bridge/*.gd": (
        r"^(?:@export\S*(?:\(.*\))? )?(?:static )?(?:class_name|func|var|signal|enum) ([A-Za-z]\w*)"
    ),
    "csharp_stub/PolicyBridge*/*.cs": r"^\s*public [^=({\n]*?(\w+)(?:<\w+>)?\s*(?:[({;:]|=|$)",
    "engine_adapters/cpp/include/policy_bridge/*.hpp": (
        r"\b(?:class|struct|enum)\b[^;{:]*?(\w+) [{:]"
    ),
    "engine_adapters/unreal/*/Source/*/Public/*.h": (
        r"U(?:PROPERTY|FUNCTION)\(.*\n.*?(\w+)(?:\(|;| =)"
    ),
}


def arguments_of(name, function):
    """Each argument, and for one that may be given by position, that position."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_name = parameter.kind is parameter.KEYWORD_ONLY
        yield f"{name}({parameter.name}{'' if by_name else f' at {position}'})"


def python_names():
    policy = bridge.load(ROOT / "sample_models/discrete.onnx")
    examples = {"Policy": policy, "Agent": policy.agent(), "Step": policy.step([[0] * 4])}
    examples |= {"Spec": policy.spec, "BridgeError": bridge.BridgeError("")}
    for name in bridge.__all__:
        yield name
        if name not in examples and callable(value := getattr(bridge, name)):
            yield from arguments_of(name, value)
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for kind, example in examples.items():
        (row,) = re.findall(rf"^\| `{kind}` \|(.+)", page, re.MULTILINE)
        for member in {*re.findall(r"`(\w+)`", row), *getattr(example, "__struct_fields__", ())}:
            if hasattr(example, member):
                yield f"{kind}.{member}"
                if inspect.ismethod(method := getattr(example, member)):
                    yield from arguments_of(f"{kind}.{member}", method)


def flags(path, command):
    yield path
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {flag}"
    for line in command.get_help(typer.Context(command)).splitlines():
        if choice := re.match(r"  (--[\w-]+) [<[]([\w|-]+\|[\w|-]+)[]>]", line):
            yield from (f"{path} {choice[1]} {word}" for word in choice[2].split("|"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", inner)


def engine_names():
    for pattern, declaration in ENGINES.items():
        for path in ROOT.glob(pattern):
            names = re.findall(declaration, path.read_text(encoding="utf-8"), re.MULTILINE)
            yield from (f"{path.name} {name}" for name in names)


def surface():
    return {*python_names(), *flags("policy-bridge", typer.main.get_command(app)), *engine_names()}


if __name__ == "__main__":
    print(json.dumps({"package": str(ROOT / "bridge"), "names": sorted(surface())}))
