"""Naming a swap in a million steps, and replaying one long episode."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import bridge
from benchmarks.harness import Timing, report, summarize
from bridge.parity.verdict import judge
from bridge.policy import Policy
from bridge.traces import Trace, read_trace

_SAMPLES = Path(__file__).resolve().parents[1] / "sample_models"
_STEPS = 1_000_000
_EPISODE_STEPS = (20_000, 200_000)
_MOST_SECONDS = 5


def played(name: str, steps: int) -> tuple[Policy, Trace]:
    """The sample's own observations over and over, each a little moved, with its actions."""
    policy, random = bridge.load(_SAMPLES / f"{name}.onnx"), np.random.default_rng(0)
    short = read_trace(_SAMPLES / f"{name}.trace.npz")
    observations = {
        key: (column * random.normal(1, 0.05, column.shape)).astype(np.float32)
        for key, column in short.take(np.arange(steps) % len(short)).observations.items()
    }
    if not policy.spec.state_size:
        return policy, Trace(observations, policy.step(observations).actions)
    agent = policy.agent()
    actions = np.array([agent.act(row)["action"] for row in observations["obs"]])
    return policy, Trace(observations, {"action": actions})


def timed(policy: Policy, trace: Trace, cause: str | None, per: int = 1) -> Timing:
    start = time.perf_counter()
    found = judge(policy, trace).cause
    if found != cause:
        sys.exit(f"expected the cause {cause}, got {found}")
    return summarize([(time.perf_counter() - start) * 1e6 / per])


def main() -> int:
    met = []
    for name in ("discrete", "continuous", "mixed"):
        policy, trace = played(name, _STEPS)
        key, column = next(iter(trace.observations.items()))
        swapped = {**trace.observations, key: column[:, np.r_[1, 0, 2 : column.shape[1]]]}
        passing = timed(policy, trace, None)
        failing = timed(policy, replace(trace, observations=swapped), "observation_order")
        report(f"{name}: naming a swap in {_STEPS:,} steps, against passing them", failing, passing)
        met.append(failing.median <= _MOST_SECONDS * 1e6)
        outcome = "met" if met[-1] else "MISSED"
        print(f"  {failing.median / 1e6:.1f} s [must {_MOST_SECONDS}: {outcome}]")
    policy, episode = played("recurrent", _EPISODE_STEPS[1])
    short, long = (timed(policy, episode.take(slice(n)), None, per=n) for n in _EPISODE_STEPS)
    title = f"a step of one episode of {_EPISODE_STEPS[1]:,}, against one of {_EPISODE_STEPS[0]:,}"
    met.append(report(title, long, short, must=2))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
