"""How `make bench` judges what the benchmarks print. Nothing is timed here."""

import pytest

from benchmarks import __main__ as runner

A = "act, 1 agent: 3.0 µs = 1.50x the time [must 1.4: MISSED; aim 1.1: MISSED]"
B = "Mono [must be under 8 µs: MISSED]"
AIM = "step: 3.0 µs = 1.20x the time [must 1.4: met; aim 1.1: MISSED]"

SCRIPT = """import pathlib, sys
count = pathlib.Path("count")
count.write_text(done := count.read_text() + "x" if count.exists() else "x")
code, *lines = {tries!r}[len(done) - 1]
print(*lines, sep="\\n")
sys.exit(code)
"""


@pytest.mark.parametrize(
    ("tries", "passes", "remarks"),
    [
        ([[0, AIM]], True, []),
        ([[1, A], [0, AIM]], True, ["act, 1 agent: missed in 1 of 2"]),
        (
            [[1, A]] * 6 + [[1, A, B]],
            False,
            ["act, 1 agent: missed in 7 of 7", "Mono: missed in 1 of 7"],
        ),
        ([[1, A], [1, AIM]], False, ["act, 1 agent: missed in 1 of 2"]),
    ],
)
def test_only_a_crash_or_a_miss_in_every_try_fails(tmp_path, monkeypatch, tries, passes, remarks):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "__init__.py").touch()
    (tmp_path / "benchmarks" / "made_up.py").write_text(SCRIPT.format(tries=tries), "utf-8")
    monkeypatch.chdir(tmp_path)
    assert runner.judge("made_up") == (passes, [f"made_up: {line}" for line in remarks])
    assert len((tmp_path / "count").read_text()) == len(tries)
