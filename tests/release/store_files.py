"""Run with the release as `bridge`: stores what its users would have stored."""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np

import bridge
from bridge.cli import main
from bridge.traces import read_trace, write_trace
from tests.support.corpus import cases

BAKED = ("godot-rllib-mixed", "mlagents-v3-branches-masked", "rslrl-lstm", "sb3-ppo-image-hwc")
COMPILED = {"gdscript": "old.policy.gd", "csharp": "OldPolicy.cs", "cpp": "old.policy.hpp"}


def run(*arguments):
    with contextlib.suppress(SystemExit):
        main([str(argument) for argument in arguments])


for original in cases():
    case = original.copy_to(Path(sys.argv[1]))
    run("init", case.model, *case.flags)
    policy = bridge.load(case.model)
    if policy.spec.sampling_obstacle is None:
        drawn = policy.step(case.part("obs"), masks=case.part("mask") or None, seed=2**53 - 5)
        np.savez(case.folder / "drawn.npz", **drawn.actions)
    if case.name in BAKED:
        run("bake", case.model, "--masks", "-o", case.folder / "baked.onnx")
        for name in ("recorded.npz", "recorded.jsonl"):
            write_trace(case.folder / name, read_trace(case.trace_path))
    if case.name == "mlagents-v3-lstm":
        for language, name in COMPILED.items():
            run("compile", case.model, "--to", language, "--no-check", "-o", case.folder / name)
print(json.dumps({"package": str(Path(bridge.__file__).resolve())}))
