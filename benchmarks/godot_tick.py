"""The Godot node's whole tick, against a loop that only calls each agent's get_obs() and
set_action(): `python -m benchmarks.godot_tick`.

Godot is found through the GODOT variable or the PATH. It needs a C compiler too.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import Timing, dense_export, report, scratch_folder, summarize
from bridge.install.godot import install_godot

_SCRIPT = Path(__file__).with_suffix(".gd")
_AXIS = {"size": 1, "action_type": "continuous"}
_ACTIONS = json.dumps(dict.fromkeys(("jump", "move", "turn"), _AXIS))
_COMPILED = 2
_SERVER = {"model_path": "res://native.onnx"}
_NATIVE = {"model_path": "res://native.onnx", "runtime": _COMPILED}
_SCRIPTED = {"model_path": "res://script.onnx", "runtime": _COMPILED}
_Routes = dict[str, dict[str, Any]]
# The C loops, once loaded, call the agents of every policy. So each of these has its own Godot,
# with its own variables.
_GAMES: list[tuple[_Routes, dict[str, str]]] = [
    ({"server": _SERVER}, {}),
    ({"native": _NATIVE, "native, pipelined": {**_NATIVE, "pipelined": True}}, {}),
    ({"server, with no C compiler": _SERVER, "script": _SCRIPTED}, {"CC": "no-compiler"}),
]
_KINDS = {
    "packed": "fill a packed array",
    "array": "build an Array, as AIControllers do",
    "joined": "join numbers that they have in a new Array",
    "kept": "change three numbers of a kept Array",
    "ready": "compute nothing",
}
# The last two kinds show the node's own cost. Building their action Dictionaries alone takes
# nearly as long as their whole loop, so they have no target.
_TARGETED_KINDS = ("packed", "array", "joined")
_TARGETED_ROUTES = ("server", "native")


def main() -> int:
    godot = shutil.which(os.environ.get("GODOT") or "godot")
    if godot is None:
        sys.exit("Godot 4 is neither in $GODOT nor on the PATH.")
    project = _make_project()
    met = []
    for agents, kinds in ((1000, list(_KINDS)), (1, ["packed"])):
        for routes, variables in _GAMES:
            shutil.rmtree(project / ".godot", ignore_errors=True)
            plan = {"agents": agents, "kinds": kinds, "routes": routes}
            for kind, timings in _time(godot, project, plan, variables).items():
                met += [_report(agents, kind, route, timings) for route in routes]
    return 0 if all(met) else 1


def _report(agents: int, kind: str, route: str, timings: dict[str, Timing]) -> bool:
    is_targeted = agents > 1 and kind in _TARGETED_KINDS and route in _TARGETED_ROUTES
    must, aim = (2, 1.25) if is_targeted else (None, None)
    title = f"{agents:,} that {_KINDS[kind]}, {route}"
    return report(title, timings[route], timings["loop"], must=must, aim=aim)


def _make_project() -> Path:
    project = Path(scratch_folder().name)
    (project / "project.godot").write_text("config_version=5\n")
    install_godot(project)
    # Equal policies share an extension, so the sidecars differ: one stays a script.
    for name, period, options in (("native", "1", ["--native"]), ("script", None, [])):
        model = str(shutil.copy(dense_export((152, 64, 64, 3)), project / f"{name}.onnx"))
        timing = ["--decision-period", period] if period else []
        _run("init", model, "--action-space", _ACTIONS, *timing)
        _run("compile", model, "--to", "gdscript", "--no-check", *options)
    return project


def _run(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "bridge", *arguments], check=True, stdout=subprocess.PIPE)


def _time(
    godot: str, project: Path, plan: dict[str, Any], variables: dict[str, str]
) -> dict[str, dict[str, Timing]]:
    command = [godot, "--headless", "--script", str(_SCRIPT), "--", json.dumps(plan)]
    environment = os.environ | variables
    output = subprocess.check_output(
        command, cwd=project, env=environment, stderr=subprocess.STDOUT, text=True, timeout=300
    )
    if "SCRIPT ERROR" in output:  # Godot runs on after a failed assert.
        sys.exit(output)
    samples = json.loads(output.partition("timings ")[2].splitlines()[0])
    return {
        kind: {route: summarize(times) for route, times in by_route.items()}
        for kind, by_route in samples.items()
    }


if __name__ == "__main__":
    sys.exit(main())
