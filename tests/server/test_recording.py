"""`serve --record`."""

import contextlib

import numpy as np
import pytest

import bridge
from bridge.server.recording import Recording
from bridge.traces import read_trace, writing
from tests.support.checkpoints import save_checkpoint
from tests.support.corpus import Case
from tests.support.peers import PATIENCE, json_request, running
from tests.support.servers import serving

MEMORY, MASKED = Case("godot-rllib-lstm"), Case("mlagents-v3-branches-masked")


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
