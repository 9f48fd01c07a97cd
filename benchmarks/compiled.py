"""Compiled policies against onnxruntime on the baked file and against ncnn, one thread each.

Both runtimes are called from Python, and every side must first give onnxruntime's actions. Each
sample is the mean of a short round of calls, and the sides take turns on one core. GDScript is held
to plain typed loops in the same Godot process.

Arguments pick languages and policies: `python -m benchmarks.compiled c camera`.
"""

import contextlib
import importlib
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compiled_networks import Network, attention, nature_cnn, perceptron
from benchmarks.harness import cores, held_to, report, summarize
from bridge.arrays import Array
from bridge.baking import bake
from bridge.compiler import toolchains
from bridge.compiler.c_compilers import build_program
from bridge.compiler.gdscript import native_class
from bridge.compiler.languages import CSHARP, GDSCRIPT, C, Language
from bridge.compiler.native import build_extension, install
from bridge.compiler.native_platforms import platforms_named
from bridge.compiler.tensors.program import Dense
from bridge.compiler.unit import Unit, make_unit
from bridge.loading import load
from bridge.models.sessions import open_session

_TIMERS = Path(__file__).with_name("compiled_timers")
_SECONDS = 2.0


class Case(NamedTuple):
    """A policy, a crowd, and the most that each language may take of onnxruntime's time."""

    key: str
    title: str
    network: Callable[[], Network]
    agents: int
    calls_in_round: int
    c_must: float
    c_aim: float
    csharp_must: float


_SMALL = partial(perceptron, (152, 64, 64, 3), "Tanh")
_ROBOT = partial(perceptron, (235, 512, 256, 128, 12), "Elu")
_CASES = (
    Case("one", "152-64-64-3, 1 agent", _SMALL, 1, 100, 0.35, 0.1, 0.35),
    Case("crowd", "152-64-64-3, 1,024 agents", _SMALL, 1024, 4, 1.15, 0.8, 1.5),
    Case("robots", "235-512-256-128-12, 256 agents", _ROBOT, 256, 3, 1.15, 0.9, 1.5),
    Case("camera", "Nature CNN on 4x84x84, 1 agent", nature_cnn, 1, 4, 1.3, 0.9, 2),
    Case("attention", "attention over 32 entities of 64", attention, 1, 20, 1.0, 0.6, 1.5),
)


def main(*chosen: str) -> int:
    languages = [each for each in (C, CSHARP, GDSCRIPT) if each.name in chosen]
    languages = languages or [C, CSHARP, GDSCRIPT]
    native = [language for language in languages if language is not GDSCRIPT]
    cases = [case for case in _CASES if case.key in chosen] or _CASES
    met = [_against_runtimes(case, native) for case in cases if native]
    if GDSCRIPT in languages:
        met.append(_gdscript_against_plain_loops())
        met += [_extension_against_script(case) for case in cases if case.key != "robots"]
    return 0 if all(met) else 1


def _against_runtimes(case: Case, languages: list[Language]) -> bool:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        network = case.network()
        policy = load(model := network.save(folder / "model.onnx"))
        random, shape = np.random.default_rng(1), (case.agents, *network.space.array_shape)
        is_image = network.space.dtype == "uint8"
        numbers = random.integers(256, size=shape) if is_image else random.normal(size=shape)
        observations = numbers.astype(np.float32)
        observations.tofile(folder / "observations.bin")
        run = partial(open_session(bake(policy).model).run, None, {"obs": observations})
        expected = run()[0].ravel()
        timers = {"onnxruntime": partial(_time_calls, run, case.calls_in_round)}
        if importlib.util.find_spec("ncnn"):
            run_ncnn = _ncnn(model, observations)
            np.testing.assert_allclose(np.ravel(run_ncnn()), expected, atol=1e-4)
            timers["ncnn"] = partial(_time_calls, run_ncnn, case.calls_in_round)
        unit = make_unit(policy, "Timed")
        commands = {language: _build(unit, language, folder) for language in languages}
        stack.enter_context(held_to(cores()[-1:]))
        for language, command in commands.items():
            arguments = [str(case.agents), str(case.calls_in_round)]
            ask = stack.enter_context(_process([*command, *arguments], folder))
            timers[language.name] = partial(ask, "compiled")
            ask("compiled")
            actions = np.fromfile(folder / "actions.bin", np.float32)
            np.testing.assert_allclose(actions, expected, atol=1e-4)
        times = {name: summarize(samples) for name, samples in _take_turns(timers).items()}
    met = []
    for language in languages:
        title, ours = f"{language.name}, {case.title}", times[language.name]
        must, aim = (case.c_must, case.c_aim) if language is C else (case.csharp_must, None)
        met.append(report(f"{title} / onnxruntime", ours, times["onnxruntime"], must=must, aim=aim))
        if "ncnn" in times:
            report(f"{title} / ncnn", ours, times["ncnn"])
    return all(met)


def _ncnn(model: Path, observations: Array) -> Callable[[], Any]:
    """In float32 throughout, like the others. A crowd is the rows of one matrix."""
    ncnn = importlib.import_module("ncnn")
    net = ncnn.Net()
    net.opt.num_threads = 1
    for narrower in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{narrower}", False)
    net.load_param(str(model.with_suffix(".param")))
    net.load_model(str(model.with_suffix(".bin")))
    matrix = ncnn.Mat(observations if len(observations) > 1 else observations[0]).clone()

    def run() -> Any:
        extractor = net.create_extractor()
        extractor.input("obs", matrix)
        return extractor.extract("out")[1]

    return run


def _gdscript_against_plain_loops() -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        unit = make_unit(load(_SMALL().save(folder / "model.onnx")), "policy")
        steps = unit.program.deterministic.instructions
        layers = [unit.program.layer(step) for step in steps if isinstance(step, Dense)]
        facts = {
            "observation": np.sin(np.arange(unit.program.observation_size)).tolist(),
            "layers": [{"weights": w.T.ravel().tolist(), "biases": b.tolist()} for w, b in layers],
        }
        (folder / "facts.json").write_text(json.dumps(facts))
        with _process(_build(unit, GDSCRIPT, folder), folder) as ask:
            samples = _take_turns({way: partial(ask, way) for way in ("compiled", "plain")})
    timings = map(summarize, samples.values())
    return report("gdscript, 152-64-64-3, 1 agent / plain loops", *timings, must=6, speedup=True)


def _extension_against_script(case: Case) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        unit = make_unit(load(case.network().save(folder / "model.onnx")), "policy")
        source = GDSCRIPT.print(unit)
        (folder / "extension.gd").write_text(source)
        (folder / "script.gd").write_text(source.replace(native_class(unit), "Absent"))
        (folder / "agents.txt").write_text(str(case.agents))
        shutil.copy(_TIMERS / "extension.gd", folder / "driver.gd")
        install([build_extension(unit, folder / "extension.gd", platforms_named([]))], folder)
        with _process(toolchains.godot_program(folder), folder) as ask:
            if unit.program.weights.size > 1e6:
                seconds = ask("load") / 1e6
                print(f"gdscript, {unit.program.weights.size:,} weights: loaded in {seconds:.1f} s")
            samples = _take_turns({way: partial(ask, way) for way in ("extension", "script")})
    timings = map(summarize, samples.values())
    return report(f"gdscript, {case.title}: extension / script", *timings, speedup=True)


def _build(unit: Unit, language: Language, folder: Path) -> list[str]:
    suffix = language.suffixes[0]
    shutil.copy(_TIMERS / f"driver{suffix}", folder)
    (folder / f"{unit.stem}{suffix}").write_text(language.print(unit))
    if language is GDSCRIPT:
        return toolchains.godot_program(folder)
    start = time.perf_counter()
    if language.print_header:
        (folder / "Timed.h").write_text(language.print_header(unit))
        command = build_program("c", folder, ["Timed.c"])
    else:
        command = toolchains.dotnet_program(folder)
    if unit.program.weights.size > 1e6:
        seconds = time.perf_counter() - start
        print(f"{language.name}, {unit.program.weights.size:,} weights: built in {seconds:.1f} s")
    return command


@contextlib.contextmanager
def _process(command: list[str], folder: Path) -> Iterator[Callable[[str], float]]:
    """A program that answers each line with the microseconds that one call took."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(way: str) -> float:
            assert process.stdin
            assert process.stdout
            print(way, file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith("@"):
                    return float(line[1:])
            raise SystemExit(f"the timer {command[-1]} failed, or gave a wrong action")

        try:
            yield ask
        finally:
            process.kill()


def _time_calls(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) * 1e6 / count


def _take_turns(timers: "dict[str, partial[float]]") -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in timers}
    end = time.monotonic() + _SECONDS
    while time.monotonic() < end or min(map(len, samples.values())) < 9:
        for name, timer in timers.items():
            samples[name].append(timer())
    return samples


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
