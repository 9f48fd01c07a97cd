"""A command that is stopped, or meets a full disk, says so and leaves nothing behind."""

import errno
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.corpus import Case

CASE = Case("rslrl-mlp")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process with no signal")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_baking_leaves_no_partial_file(cli, tmp_path, monkeypatch, name):
    number = signal.Signals[name]
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("the tests run under nohup")

    def stopped(descriptor):
        assert list(tmp_path.iterdir())
        # Unhandled, the signal would end the tests too.
        assert callable(signal.getsignal(number))
        signal.raise_signal(number)

    monkeypatch.setattr(os, "fsync", stopped)
    result = cli("bake", CASE.model, "-o", tmp_path / "baked.onnx")
    assert (result.code, f"stopped by {name}" in result.err) == (128 + number, True)
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_keeps_the_earlier_file(cli, tmp_path, monkeypatch):
    def fills_up(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    output = tmp_path / "baked.onnx"
    assert cli("bake", CASE.model, "-o", output).code == 0
    before = output.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fills_up)
    result = cli("bake", CASE.model, "-o", output)
    assert (result.code, os.strerror(errno.ENOSPC) in result.err) == (2, True)
    assert (list(tmp_path.iterdir()), output.read_bytes()) == ([output], before)
