"""What reloading a 49 MB model costs another policy's replies, and the server's memory."""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import bridge
from benchmarks.harness import dense_export, scratch_folder
from benchmarks.servers import serve_command

LARGE, SMALL, RELOADS = (512, 2400, 2400, 2176, 32), (512, 64, 32), 3
MOST_WAIT_MS, MOST_GROWTH = 50, 1.1
_OBS = np.zeros(512, np.float32)


def megabytes(server: psutil.Process) -> float:
    return sum(p.memory_info().rss for p in (server, *server.children())) / 1e6


def longest_wait(small: bridge.Policy, large: bridge.Policy) -> float:
    """Milliseconds of the small policy's slowest reply, until the large one has been replaced."""
    revision, longest, end = large.revision, 0.0, time.monotonic() + 60
    while large.revision == revision:
        if time.monotonic() > end:
            raise RuntimeError("the model was not reloaded within a minute")
        for _ in range(100):
            start = time.perf_counter()
            small.act(_OBS)
            longest = max(longest, time.perf_counter() - start)
            time.sleep(0.002)
        large.act(_OBS)
    return longest * 1000


def main() -> bool:
    model = Path(scratch_folder().name, "large.onnx")
    shutil.move(dense_export(LARGE), model)
    space = json.dumps({"type": "box", "shape": [32], "low": -1, "high": 1})
    with (
        serve_command(
            model, f"small={dense_export(SMALL)}", "--action-space", space, "--watch"
        ) as s,
        bridge.connect(s.address, policy="small") as small,
        bridge.connect(s.address, policy="large") as large,
    ):
        waits, sizes = [], [megabytes(s.process)]
        for seed in range(1, RELOADS + 1):
            shutil.move(dense_export(LARGE, seed), model)
            waits.append(longest_wait(small, large))
            time.sleep(1)  # for the replaced model to be let go
            sizes.append(megabytes(s.process))
    is_quick, is_flat = max(waits) < MOST_WAIT_MS, sizes[-1] <= MOST_GROWTH * sizes[0]
    print(
        f"another policy's slowest reply during {RELOADS} reloads: {max(waits):.0f} ms "
        f"[must {MOST_WAIT_MS}: {'met' if is_quick else 'MISSED'}]\n"
        f"memory, with child processes: {', '.join(f'{size:.0f}' for size in sizes)} MB "
        f"[must {MOST_GROWTH:g}x the first: {'met' if is_flat else 'MISSED'}]"
    )
    return is_quick and is_flat


if __name__ == "__main__":
    sys.exit(not main())
