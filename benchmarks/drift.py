"""`drift` on 500 observed numbers and 100,000 steps, beside reading the two traces."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import bridge
from benchmarks.harness import dense_export, load_with_forms, scratch_folder
from bridge.traces import read_trace

_BODIES, _ACTIONS = 250, 12
_AGENTS, _TICKS, _EPISODE = 100, 1000, 200
_FAULTY = 317
_MOST_SECONDS = 30


def record(path: Path, seed: int, factor: float) -> None:
    """A chain of masses on springs, pushed by a pilot who sees one number times `factor`."""
    world, random = np.random.default_rng(0), np.random.default_rng(seed)
    pilot = world.normal(0, 0.1, (2 * _BODIES, _ACTIONS))
    driven_by, stiffness = world.integers(_ACTIONS, size=_BODIES), world.uniform(1, 9, _BODIES)
    observations = np.empty((_TICKS, _AGENTS, 2 * _BODIES), np.float32)
    actions = np.empty((_TICKS, _AGENTS, _ACTIONS), np.float32)
    for tick in range(_TICKS):
        if tick % _EPISODE == 0:
            place, speed = random.normal(0, 0.1, (2, _AGENTS, _BODIES))
        observations[tick] = np.hstack([place, speed])
        observations[tick, :, _FAULTY] *= factor
        actions[tick] = np.tanh(
            observations[tick] @ pilot + random.normal(0, 0.5, actions.shape[1:])
        )
        force = np.roll(place, 1, axis=1) / 2 - stiffness * np.sin(place) - speed
        speed = speed + 0.05 * (
            force + actions[tick][:, driven_by] + random.normal(0, 0.3, speed.shape)
        )
        place = place + 0.05 * speed
    tick_of, agent_of = np.divmod(np.arange(_TICKS * _AGENTS), _AGENTS)
    columns = {
        "obs/obs": observations.reshape(-1, 2 * _BODIES),
        "action/action": actions.reshape(-1, _ACTIONS),
        "reset": tick_of % _EPISODE == 0,
        "agent": agent_of,
    }
    np.savez(path, **columns)


def main() -> int:
    folder = Path(scratch_folder().name)
    model, game, good = folder / "chain.onnx", folder / "game.npz", folder / "good.npz"
    space = {"type": "box", "shape": [_ACTIONS], "low": -1, "high": 1}
    load_with_forms(dense_export((2 * _BODIES, 64, _ACTIONS)), {"action_space": space}).save(model)
    record(good, 1, 1)
    record(game, 2, 3)

    start = time.perf_counter()
    read_trace(game), read_trace(good)
    reading = time.perf_counter() - start
    command = [sys.executable, "-m", bridge.__name__, "drift", str(model), str(game)]
    start = time.perf_counter()
    done = subprocess.run([*command, "--reference", str(good), "--json"], stdout=subprocess.PIPE)
    seconds, found = time.perf_counter() - start, json.loads(done.stdout)

    is_right = (found["cause"], found["fields"]) == ("scale", [f"obs[{_FAULTY}]"])
    print(
        f"drift, {2 * _BODIES} numbers by {_TICKS * _AGENTS:,} steps in each trace: "
        f"{seconds:.1f} s = {seconds / reading:.0f}x the time to read them "
        f"[must {_MOST_SECONDS} s: {'met' if seconds <= _MOST_SECONDS else 'MISSED'}; "
        f"the planted fault: {'named' if is_right else 'MISSED'}]"
    )
    return 0 if is_right and seconds <= _MOST_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
