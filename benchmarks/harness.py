"""Timing a candidate against its baseline in one run, and reporting the ratio."""

import contextlib
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import psutil

from bridge.loading import arguments_from_flags, open_policy
from bridge.local_policy import LocalPolicy
from bridge.models.sessions import Session, open_session

REFERENCE_CASE = "godot-example-jumper-sb3"
_TEST_EXPORTS = Path(__file__).resolve().parents[1] / "tests" / "corpus"
_ROUND_SECONDS = 0.005


class Timing(NamedTuple):
    """Microseconds for one call."""

    median: float
    p99: float


def compare(calls: Mapping[str, Callable[[], object]], seconds: float = 1.0) -> dict[str, Timing]:
    """Time each call for about `seconds`, taking turns, so that drift hits all alike."""
    clock = time.perf_counter_ns
    samples: dict[str, list[int]] = {label: [] for label in calls}
    for call in calls.values():
        for _ in range(3):
            call()
    end = clock() + seconds * len(calls) * 1e9
    while clock() < end or min(map(len, samples.values())) < 9:
        for label, call in calls.items():
            record, turn_end = samples[label].append, clock() + _ROUND_SECONDS * 1e9
            while (start := clock()) < turn_end:
                call()
                record(clock() - start)
    return {label: summarize(np.array(times) / 1000) for label, times in samples.items()}


def summarize(microseconds: Any) -> Timing:
    return Timing(float(np.median(microseconds)), float(np.percentile(microseconds, 99)))


def report(
    title: str,
    candidate: Timing,
    baseline: Timing,
    *,
    must: float | None = None,
    aim: float | None = None,
    speedup: bool = False,
) -> bool:
    """Print one comparison, and return whether it meets `must`.

    The ratio is the candidate's time over the baseline's, and the targets are ceilings. With
    `speedup` it is the inverse, and they are floors.
    """
    ratio = baseline.median / candidate.median if speedup else candidate.median / baseline.median

    def meets(target: float) -> bool:
        return ratio >= target if speedup else ratio <= target

    verdicts = [
        f"{label} {target:g}: {'met' if meets(target) else 'MISSED'}"
        for label, target in (("must", must), ("aim", aim))
        if target is not None
    ]
    print(
        f"{title}: {candidate.median:.1f} µs (p99 {candidate.p99:.1f}) against "
        f"{baseline.median:.1f} µs (p99 {baseline.p99:.1f}) = {ratio:.2f}x "
        f"{'as fast' if speedup else 'the time'}"
        + (f" [{'; '.join(verdicts)}]" if verdicts else ""),
        flush=True,
    )
    return must is None or meets(must)


def cores() -> list[int]:
    """The cores that a process can be held to; none on macOS."""
    return list(getattr(psutil.Process(), "cpu_affinity", list)())


@contextlib.contextmanager
def held_to(chosen: list[int], pid: int | None = None) -> Iterator[None]:
    """Keep a process's main thread, and whatever it starts, on these cores, if there are any."""
    if not chosen:
        yield
        return
    process = psutil.Process(pid)
    before = process.cpu_affinity()
    process.cpu_affinity(chosen)
    try:
        yield
    finally:
        process.cpu_affinity(before)


def bare_session(model: Path) -> Session:
    """The file's own graph, in a session with the same options as ours."""
    return open_session(onnx.load(model))


def load_with_forms(model: Path, given: Mapping[str, Any]) -> LocalPolicy:
    """`bridge.load`, with spaces in their JSON form."""
    actions, observations = (
        json.dumps(given[key]) if key in given else None
        for key in ("action_space", "observation_space")
    )
    return open_policy(model, arguments_from_flags(actions, observations, given.get("algorithm")))


def load_test_export(name: str) -> LocalPolicy:
    case = json.loads((_TEST_EXPORTS / name / "case.json").read_text())
    return load_with_forms(_TEST_EXPORTS / name / case["model"], case["given"])


@functools.cache
def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """A folder that lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="policy-bridge-bench-")


@functools.cache
def reference_model() -> tuple[Path, dict[str, Any]]:
    """The JumperHard policy of the Godot RL Agents examples, and its action space.

    The file is not ours to ship. Without POLICY_BRIDGE_CORPUS, a folder of exports that has it,
    a network of the same shape with random weights stands in.
    """
    folder = Path(os.environ.get("POLICY_BRIDGE_CORPUS", "."), REFERENCE_CASE)
    if folder.is_dir():
        given = json.loads((folder / "case.json").read_text())["given"]
        return folder / "model.onnx", given["action_space"]
    print(f"(a network shaped like {REFERENCE_CASE} stands in for it)")
    axis = {"type": "box", "shape": [1], "low": -1.0, "high": 1.0}
    space = {"type": "dict", "spaces": dict.fromkeys(("jump", "move", "turn"), axis)}
    return dense_export((152, 64, 64, 3)), space


def large_model() -> tuple[Path, dict[str, Any]]:
    """A network of 2.7 million weights, and its action space."""
    space = {"type": "box", "shape": [32], "low": -1, "high": 1}
    return dense_export((512, 1024, 1024, 1024, 32)), space


def dense_export(sizes: tuple[int, ...], seed: int = 0) -> Path:
    """A tanh network with random weights, in the form that Godot RL Agents exports from SB3."""
    helper, random = onnx.helper, np.random.default_rng(seed)
    nodes = [
        helper.make_node("Flatten", ["obs"], ["flat"]),
        helper.make_node("Concat", ["flat"], ["x0"], axis=1),
        helper.make_node("Identity", ["state_ins"], ["state_outs"]),
    ]
    weights = []
    for layer, (inputs, outputs) in enumerate(zip(sizes, sizes[1:], strict=False)):  # noqa: RUF007
        is_last = layer == len(sizes) - 2
        name, result = ("action_net", "output") if is_last else (f"net.{layer}", f"y{layer}")
        for kind, shape in (("weight", (outputs, inputs)), ("bias", (outputs,))):
            values = random.normal(0, inputs**-0.5, shape).astype(np.float32)
            weights.append(onnx.numpy_helper.from_array(values, f"{name}.{kind}"))
        operands = [f"x{layer}", f"{name}.weight", f"{name}.bias"]
        nodes.append(helper.make_node("Gemm", operands, [result], transB=1))
        if not is_last:
            nodes.append(helper.make_node("Tanh", [result], [f"x{layer + 1}"]))

    def port(name: str, *row: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch_size", *row])

    ports = (
        [port("obs", sizes[0]), port("state_ins")],
        [port("output", sizes[-1]), port("state_outs")],
    )
    graph = helper.make_graph(nodes, "dense", *ports, weights)
    path = Path(scratch_folder().name, f"dense-{'-'.join(map(str, sizes))}.onnx")
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=4), path
    )
    return path
