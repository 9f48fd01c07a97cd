"""`serve --record`."""

import contextlib
import sys
import tracemalloc

import numpy as np
import psutil
import pytest

import bridge
from bridge.checking import Batch
from bridge.policy import Step
from bridge.server.batches import AnsweredRequest
from bridge.server.recording import Recording
from bridge.traces import read_trace, writing
from tests.support.checkpoints import save_checkpoint
from tests.support.corpus import Case
from tests.support.peers import PATIENCE, json_request, running
from tests.support.servers import serving

MEMORY, MASKED = Case("godot-rllib-lstm"), Case("mlagents-v3-branches-masked")
FORMATS = pytest.mark.parametrize("name", ["run.npz", "run.jsonl"])
OBS = MEMORY.part("obs")["obs"]


@contextlib.contextmanager
def recording(policy, path, log=print):
    with (
        contextlib.closing(Recording(path, log)) as recorder,
        running(policy, recorders={"only": recorder.add}) as server,
        bridge.connect(server.address, timeout=PATIENCE) as client,
    ):
        yield server, client


def test_the_command_writes_a_trace_for_each_policy_when_it_is_stopped(tmp_path):
    MEMORY.load().save(tmp_path / "memory.onnx")
    models = tmp_path / "memory.onnx", f"masked={MASKED.model}"
    with serving(*models, "--record", tmp_path / "run.npz") as server:
        for name, case in (("memory", MEMORY), ("masked", MASKED)):
            with bridge.connect(server.address, policy=name, timeout=PATIENCE) as policy:
                case.assert_replays(policy)
    for name, case in (("memory", MEMORY), ("masked", MASKED)):
        trace = read_trace(tmp_path / f"run.{name}.npz")
        assert trace.source == "policy-bridge"
        for key, column in case.trace.items():
            np.testing.assert_allclose(trace.columns[key], column, atol=1e-5, err_msg=key)


def test_an_agent_with_memory_is_followed_from_row_to_row(tmp_path):
    obs = MEMORY.part("obs")["obs"]
    with recording(MEMORY.load(), tmp_path / "run.jsonl") as (_, client):
        first = client.step(obs[:3]).state
        shuffled = first[[2, 0, 1]]
        shuffled[2] = 0
        client.step(obs[3:6], state=shuffled)
        trace = read_trace(tmp_path / "run.jsonl")
    assert trace.agent.tolist() == [0, 1, 2, 2, 0, 3]
    assert trace.reset.tolist() == [True, True, True, False, False, True]
    np.testing.assert_array_equal(trace.state, np.concatenate([0 * first, shuffled]))


def test_clients_are_told_apart_and_refusals_are_left_out(tmp_path, peers):
    obs = MASKED.part("obs", slice(2))
    with recording(MASKED.load(), tmp_path / "run.npz") as (server, client):
        peer = peers(server.address)
        client.step(obs)
        assert peer.ask(json_request(obs=obs, masks=MASKED.part("mask", slice(2))))["ok"]
        assert not peer.ask(json_request(obs={}))["ok"]
        client.step(obs)
    trace = read_trace(tmp_path / "run.npz")
    assert trace.agent.tolist() == [0, 1, 1_000_000, 1_000_001, 0, 1]
    assert trace.masks["discrete"][[0, 1, 4, 5]].all()


def test_a_reload_begins_a_new_file(tmp_path):
    obs = MEMORY.part("obs")["obs"]
    with recording(MEMORY.load(), tmp_path / "run.npz") as (server, client):
        client.step(obs[:2])
        server.schedulers["only"].replace(save_checkpoint(MEMORY, tmp_path / "next.onnx", 1))
        client.step(obs[:3])
    assert [len(read_trace(tmp_path / name)) for name in ("run.npz", "run.2.npz")] == [2, 3]


def test_a_full_trace_stops_the_recording_and_not_the_serving(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_TRACE_STEPS", 5)
    log = []
    with recording(MEMORY.load(), tmp_path / "run.npz", log.append) as (_, client):
        MEMORY.assert_replays(client)
    assert len(read_trace(tmp_path / "run.npz")) == 5
    assert sum("has stopped" in line for line in log) == 1


@pytest.mark.parametrize("name", ["run.csv", "file/run.npz"])
def test_a_trace_that_cannot_be_written_is_refused_at_the_start(cli, tmp_path, name):
    (tmp_path / "file").touch()
    result = cli("serve", MASKED.model, "--bind", "127.0.0.1:0", "--record", tmp_path / name)
    assert result.code == 2
    assert "run." in result.err


@FORMATS
def test_two_servers_and_an_older_recording_each_keep_their_own_file(tmp_path, name):
    path, log = tmp_path / name, []
    path.write_text("older")
    with (
        recording(MEMORY.load(), path, log.append) as (_, one),
        recording(MEMORY.load(), path, log.append) as (_, other),
    ):
        for _ in range(2):
            one.step(OBS[:1])
            other.step(OBS[1:3])
    assert path.read_text() == "older"
    for number, rows in ((2, [0, 0]), (3, [1, 2, 1, 2])):
        file = path.with_stem(f"run.{number}")
        np.testing.assert_allclose(read_trace(file).observations["obs"], OBS[rows])
        assert f"warning: {path} exists, so this run goes in {file}." in log


def test_an_empty_placeholder_is_recorded_over(tmp_path):
    (tmp_path / "run.npz").touch()
    with recording(MEMORY.load(), tmp_path / "run.npz") as (_, client):
        client.step(OBS[:2])
    assert [len(read_trace(path)) for path in tmp_path.iterdir()] == [2]


def test_a_kill_keeps_every_answered_step(tmp_path):
    with serving(MEMORY.model, *MEMORY.flags, "--record", tmp_path / "run.npz") as server:
        with bridge.connect(server.address, timeout=PATIENCE) as policy:
            MEMORY.assert_replays(policy)
        server.process.kill()
        server.process.wait()
    (path,) = tmp_path.iterdir()
    for key, column in MEMORY.trace.items():
        np.testing.assert_allclose(read_trace(path).columns[key], column, atol=1e-5)
        np.testing.assert_allclose(np.load(path)[key], column, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="caps on another process need Linux")
@FORMATS
def test_a_full_disk_keeps_what_was_recorded_and_the_exit_code_tells(tmp_path, name):
    obs = np.random.default_rng(0).normal(size=(300, 1, 6)).astype(np.float32)
    with serving(MEMORY.model, *MEMORY.flags, "--record", tmp_path / name) as server:
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (20_000, 20_000))
        with bridge.connect(server.address, timeout=PATIENCE) as policy:
            for row in obs:
                policy.step(row)
        process.rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))  # nor is there room to pack it
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 1
        assert "Recording has stopped" in server.log
    (path,) = tmp_path.iterdir()
    kept = read_trace(path).observations["obs"]
    assert 20 < len(kept) < len(obs)
    np.testing.assert_allclose(kept, obs[: len(kept), 0])


def test_short_episodes_do_not_fill_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("bridge.server.recording._ROWS_REMEMBERED", 100, raising=False)
    spec, random = MEMORY.load().spec, np.random.default_rng(0)
    recorder, held = Recording(tmp_path / "run.npz", print), []
    batch, actions = Batch(50, [OBS[:50]]), MEMORY.part("action", slice(50))
    tracemalloc.start()
    for _ in range(2):
        for _ in range(100):
            step = Step(actions, random.random((50, 32), np.float32), {}, "r")
            recorder.add(AnsweredRequest(b"peer", spec, batch, step, slice(None)))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    recorder.close()
    assert held[1] - held[0] < 100_000  # 5,000 more episodes would take a megabyte


def test_a_crowd_larger_than_the_usual_memory_is_still_followed(tmp_path, monkeypatch):
    monkeypatch.setattr("bridge.server.recording._ROWS_REMEMBERED", 1)
    with recording(MEMORY.load(), tmp_path / "run.npz") as (_, client):
        states = [None, None]
        for tick in range(12):
            crowd = OBS[:4] + tick % 2
            states[tick % 2] = client.step(crowd, state=states[tick % 2]).state
    assert read_trace(tmp_path / "run.npz").agent.tolist() == list(range(8)) * 6
