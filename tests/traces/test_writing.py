import json
import os
import sys
import threading
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

from bridge import BridgeError
from bridge.traces import Trace, TraceWriter, read_trace, write_trace, writing

FORMATS = pytest.mark.parametrize("suffix", [".npz", ".jsonl", ".NPZ", ".JSONL"])


def full_trace():
    rng = np.random.default_rng(0)
    return Trace(
        {"eye": rng.integers(0, 256, (5, 2, 2, 3), np.uint8), "arm/ø": rng.random((5, 2), "f")},
        {"jump": np.array([0, 1, 1, 0, 1]), "move": rng.random((5, 1), "f")},
        {"jump": rng.random((5, 2)) > 0.5},
        reset=np.array([True, True, False, False, True]),
        agent=np.array(["a", "b", "a", "b", "a"]),
        state=rng.random((5, 3), "f"),
        source="game",
        applied={"jump": np.array([1, 1, 1, 0, 0])},
    )


@FORMATS
def test_every_column_survives_a_round_trip(tmp_path, suffix):
    path, trace = tmp_path / f"пробег 1.0{suffix}", full_trace()
    write_trace(path, trace)
    again = read_trace(path)
    np.testing.assert_equal(again.columns, trace.columns)
    assert again.source == "game"
    assert list(tmp_path.iterdir()) == [path]


def test_numpy_and_json_read_what_we_write(tmp_path):
    trace = full_trace()
    write_trace(tmp_path / "t.npz", trace)
    write_trace(tmp_path / "t.jsonl", trace)
    with np.load(tmp_path / "t.npz") as archive:
        np.testing.assert_equal(dict(archive), {**trace.columns, "source": "game"})
    rows = [json.loads(line) for line in (tmp_path / "t.jsonl").read_bytes().splitlines()]
    assert [row["action/jump"] for row in rows] == [0, 1, 1, 0, 1]


@FORMATS
def test_steps_may_leave_out_masks_and_state(tmp_path, suffix):
    with TraceWriter(tmp_path / f"t{suffix}", "policy-bridge") as writer:
        writer.add({"x": [[1.0], [2.0]]}, {"a": [0, 1]})
        writer.add({"x": [[3.0]]}, {"a": [1]}, masks={"a": [[False, True]]}, state=[[0.5]])
        writer.add({"x": [[4.0]]}, {"a": [0]})
    trace = read_trace(writer.path)
    assert trace.masks["a"].tolist() == [[True, True], [True, True], [False, True], [True, True]]
    assert trace.state.tolist() == [[0], [0], [0.5], [0]]


@FORMATS
@pytest.mark.parametrize("limit", ["MAX_TRACE_BYTES", "MAX_TRACE_STEPS"])
def test_recording_stops_at_a_limit_and_stays_readable(tmp_path, monkeypatch, suffix, limit):
    monkeypatch.setattr(writing, limit, 2000)
    with TraceWriter(tmp_path / f"t{suffix}") as writer:
        taken = [writer.add({"x": np.ones((10, 2))}, {"a": np.ones(10)}) for _ in range(300)]
    assert writer.full
    assert taken == sorted(taken, reverse=True)
    assert 0 < len(read_trace(writer.path)) == writer.steps == 10 * sum(taken) <= 2000


@pytest.mark.parametrize("suffix", [".npz", ".jsonl"])
def test_a_long_recording_is_not_kept_in_memory(tmp_path, suffix):
    observations, actions = {"x": np.ones((4, 256))}, {"a": np.ones(4)}
    tracemalloc.start()
    with TraceWriter(tmp_path / f"t{suffix}") as writer:
        for _ in range(500):
            writer.add(observations, actions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * observations["x"].nbytes / 4


@FORMATS
def test_a_recording_can_be_read_after_every_step(tmp_path, suffix):
    with TraceWriter(tmp_path / f"t{suffix}", "game") as writer:
        writer.add({"ø": [1.0]}, {"a": [2]}, agent=["Ann"])
        assert read_trace(writer.path).actions["a"].tolist() == [2]
        writer.add({"ø": [3.0]}, {"a": [0]}, {"a": [[True, False]]}, agent=["Bartholomew"])
        trace = read_trace(writer.path)
    assert (trace.source, trace.agent.tolist()) == ("game", ["Ann", "Bartholomew"])
    assert trace.observations["ø"].tolist() == [1, 3]
    assert trace.masks["a"].tolist() == [[True, True], [True, False]]


@FORMATS
def test_older_files_are_kept_as_backups(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    path.write_text("oldest")
    for action, backup in enumerate((".bak", ".bak2")):
        with pytest.warns(UserWarning, match=f"as t{suffix}{backup}"), TraceWriter(path) as writer:
            writer.add({"x": [1.0]}, {"a": [action]})
    assert (tmp_path / f"t{suffix}.bak").read_text() == "oldest"
    assert [read_trace(f"{path}{end}").actions["a"][0] for end in (".bak2", "")] == [0, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses to rename an open file")
@pytest.mark.parametrize("name", ["t.npz", "t.jsonl"])
def test_two_recorders_of_one_name_both_keep_their_steps(tmp_path, name):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        with TraceWriter(tmp_path / name) as first, TraceWriter(tmp_path / name) as second:
            for _ in range(2):
                first.add({"x": [1.0]}, {"a": [1]})
                second.add({"x": [2.0]}, {"a": [2]})
    kept = {path.name: read_trace(path).actions["a"].tolist() for path in tmp_path.iterdir()}
    assert kept == {f"{name}.bak": [1, 1], name: [2, 2]}
    assert f"kept as {name}.bak" in str(warned[0].message)


def test_an_empty_file_that_its_maker_holds_open_is_written_in_place(tmp_path):
    with (tmp_path / "t.jsonl").open("w+") as held:
        with TraceWriter(held.name) as writer:
            writer.add({"x": [1.0]}, {"a": [7]})
        assert json.loads(held.read())["action/a"] == 7
    assert [path.name for path in tmp_path.iterdir()] == ["t.jsonl"]


@pytest.mark.skipif(sys.platform == "win32", reason="a link needs a privilege on Windows")
@FORMATS
def test_a_link_to_a_file_that_is_yet_to_be_is_followed(tmp_path, suffix):
    (link := tmp_path / f"latest{suffix}").symlink_to(f"first{suffix}")
    with TraceWriter(link) as writer:
        writer.add({"x": [1.0]}, {"a": [7]})
    assert link.is_symlink()
    assert read_trace(tmp_path / f"first{suffix}").actions["a"].tolist() == [7]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can write a file with no name")
def test_a_kill_while_packing_would_leave_only_the_recording(tmp_path, monkeypatch):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system cannot write a file with no name")
    listings, open_member = [], zipfile.ZipFile.open

    def looking(*arguments):
        listings.append([(path.name, len(read_trace(path))) for path in tmp_path.iterdir()])
        return open_member(*arguments)

    monkeypatch.setattr(zipfile.ZipFile, "open", looking)
    with TraceWriter(tmp_path / "t.npz") as writer:
        writer.add({"x": [1.0]}, {"a": [1]})
    assert listings == [[("t.npz", 1)]] * 2
    assert zipfile.is_zipfile(tmp_path / "t.npz")


def test_threads_never_tear_a_step(tmp_path):
    def record(number):
        for _ in range(100):
            writer.add({"x": [number]}, {"a": [number]})

    with TraceWriter(tmp_path / "t.npz") as writer:
        threads = [threading.Thread(target=record, args=(n,)) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    trace = read_trace(writer.path)
    assert len(trace) == 400
    np.testing.assert_equal(trace.observations["x"], trace.actions["a"])


@FORMATS
def test_a_recording_of_nothing_leaves_an_older_file_alone(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    path.write_text("older")
    TraceWriter(path).close()
    assert path.read_text() == "older"


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"y": [[1]]}, "'obs/x', 'obs/y' came or went"),
        ({"x": [[1, 2]]}, r"expected int64\[1\], as before, got int64\[2\]"),
        ({"x": [[0.5]]}, "got float64"),
        ({"x": [["one"]]}, "expected numbers"),
        ({"x": [[1], [2]]}, "expected 2 rows"),
    ],
)
def test_a_step_unlike_the_others_is_refused_and_the_rest_kept(tmp_path, observations, message):
    with TraceWriter(tmp_path / "t.npz") as writer:
        writer.add({"x": [[1]]}, {"a": [0]})
        with pytest.raises(BridgeError, match=message):
            writer.add(observations, {"a": [0]})
    assert len(read_trace(writer.path)) == 1


def test_a_bad_path_is_refused_before_the_first_step(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BridgeError, match="cannot be written"):
        TraceWriter(tmp_path / "file" / "t.npz")
    with pytest.raises(BridgeError, match=r"end in \.npz or \.jsonl"):
        TraceWriter(tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["t.npz", "t.jsonl"])
def test_a_late_agent_with_a_long_name_keeps_all_of_it(tmp_path, name):
    agents = ["first", *(f"{'/Level' * 20}/Enemy{number}" for number in (1, 2, 10)), "last"]
    with TraceWriter(tmp_path / name) as writer:
        for step, agent in enumerate(agents):
            writer.add({"x": [[step]]}, {"y": [step]}, agent=[agent])
    trace = read_trace(tmp_path / name)
    assert (trace.agent.tolist(), trace.actions["y"].tolist()) == (agents, [0, 1, 2, 3, 4])
