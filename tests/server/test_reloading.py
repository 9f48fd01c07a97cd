"""`serve --watch`: a new checkpoint is swapped in whole, or not at all."""

import contextlib
import shutil
from types import SimpleNamespace

import msgspec
import numpy as np
import onnx
import psutil
import pytest

import bridge
from benchmarks.harness import dense_export
from bridge.server import reloading, sources
from bridge.server.reloading import Reloader
from bridge.server.sources import PolicyFiles
from bridge.spec import sidecar
from tests.support.checkpoints import save_checkpoint
from tests.support.corpus import Case
from tests.support.peers import PATIENCE, running
from tests.support.servers import serving, wait_until

CASE = Case("godot-rllib-lstm")
OBS = CASE.part("obs")["obs"]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Gives watch(model): a server whose files are polled by hand, on a clock that we move."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(reloading, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def watch(model):
        source, log = PolicyFiles(model, bridge.load, watched=True), []
        loaded = source.load()
        server = stack.enter_context(running(loaded.policy))
        scheduler = server.schedulers["only"]
        reloader = Reloader(source, loaded, scheduler, log.append)
        client = stack.enter_context(bridge.connect(server.address, timeout=PATIENCE))

        def wait(seconds=1.0):
            for _ in range(round(seconds * 5)):
                reloader.poll()
                clock.now += 0.2

        return SimpleNamespace(client=client, wait=wait, log=log, scheduler=scheduler)

    with contextlib.ExitStack() as stack:
        yield watch


@pytest.fixture
def model(tmp_path):
    save_checkpoint(CASE, tmp_path / "jeu é.v1.onnx", 0)
    return tmp_path / "jeu é.v1.onnx"


def assert_acts_as(client, local):
    step = client.step(OBS)
    assert step.revision == client.revision == local.revision
    np.testing.assert_allclose(step.actions["steer"], local.step(OBS).actions["steer"], atol=1e-6)


def test_the_command_swaps_in_a_checkpoint_while_a_game_plays(model, peers):
    with (
        serving(model, "--watch") as server,
        bridge.connect(server.address, timeout=PATIENCE) as client,
    ):
        agent = client.agent()
        agent.act(OBS[0])
        new = save_checkpoint(CASE, model, 1)
        wait_until(lambda: agent.act(OBS[0]) and client.revision == new.revision)
        assert_acts_as(client, new)
        assert peers(server.address).stats()["policies"][0]["reloads"] == 1
        wait_until(lambda: new.revision in server.log)


def test_every_agent_starts_afresh_and_then_remembers(watched, model):
    server = watched(model)
    agents = [server.client.agent() for _ in range(2)]
    for agent in agents:
        agent.act(OBS[0])
    new = save_checkpoint(CASE, model, 1)
    server.wait()
    for agent in agents:
        fresh = new.agent()
        for row in OBS[:3]:
            np.testing.assert_allclose(agent.act(row)["steer"], fresh.act(row)["steer"], atol=1e-6)


def test_every_crowd_starts_afresh_and_then_remembers(watched, model):
    server = watched(model)
    states = [server.client.step(OBS).state[:4] for _ in range(2)]
    states[0] = states[0].copy()
    new = save_checkpoint(CASE, model, 1)
    server.wait()
    for state in states:
        expected = None
        for _ in range(2):
            state = server.client.step(OBS[:4], state=state).state
            expected = new.step(OBS[:4], state=expected).state
            np.testing.assert_allclose(state, expected, atol=1e-6)


def test_a_checkpoint_that_diverged_is_rejected(watched, model):
    server, old = watched(model), bridge.load(model)
    graph = onnx.load(model)
    for tensor in graph.graph.initializer:
        if tensor.name.endswith("bias"):
            spoilt = np.full(tensor.dims, np.nan, np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(spoilt, tensor.name))
    onnx.save(graph, model)
    server.wait()
    assert_acts_as(server.client, old)
    assert "training diverged" in server.log[0]


def test_files_that_are_still_landing_are_left_alone(watched, model):
    server, old = watched(model), bridge.load(model)
    for seed in range(1, 5):
        new = save_checkpoint(CASE, model, seed)
        server.wait(0.4)
        assert_acts_as(server.client, old)
    server.wait()
    assert_acts_as(server.client, new)
    assert len(server.log) == 1


def test_the_same_content_again_is_no_reload(watched, model):
    server = watched(model)
    save_checkpoint(CASE, model, 0)
    server.wait()
    assert (server.scheduler.reloads, server.log) == (0, [])


SPOILERS = {
    "cut short": lambda model: model.write_bytes(model.read_bytes()[:2000]),
    "no such file": lambda model: model.unlink(),
    "expected JSON": lambda model: sidecar.sidecar_path(model).write_text('{"format_'),
    "has gone": lambda model: sidecar.sidecar_path(model).unlink(),
    "does not fit the sidecar": lambda model: shutil.copy(Case("godot-rllib-mixed").model, model),
    "does not fit the games": lambda model: Case("godot-rllib-mixed").load().save(model),
}


@pytest.mark.parametrize("words", SPOILERS)
def test_stale_settings_a_failed_reload_is_reported_and_the_old_policy_runs(watched, model, words):
    server, old = watched(model), bridge.load(model)
    SPOILERS[words](model)
    server.wait(3)
    (message,) = server.log
    assert words in message
    assert words in server.scheduler.reload_error
    assert_acts_as(server.client, old)
    new = save_checkpoint(CASE, model, 1)
    server.wait()
    assert_acts_as(server.client, new)
    assert server.scheduler.reload_error is None


def embed(model, spec):
    proto = onnx.load(model)
    onnx.helper.set_model_props(proto, {sidecar.METADATA_KEY: sidecar.to_text(spec)})
    onnx.save(proto, model)


def test_stale_settings_new_weights_wait_for_their_own_sidecar(watched, model, tmp_path):
    spec = bridge.load(model).spec
    embed(model, spec)
    server, old = watched(model), bridge.load(model)
    steer, pedal = spec.actions
    wider = msgspec.structs.replace(steer.space, low=-5, high=5)
    new_spec = spec.replace(actions=(msgspec.structs.replace(steer, space=wider), pedal))
    save_checkpoint(CASE, tmp_path / "next.onnx", 1)
    embed(tmp_path / "next.onnx", new_spec)
    shutil.copy(tmp_path / "next.onnx", model)
    server.wait()
    assert "other settings (actions)" in server.log[0]
    assert_acts_as(server.client, old)
    assert server.client.action_space["steer"].high == 1
    sidecar.write_sidecar(sidecar.sidecar_path(model), new_spec)
    server.wait()
    assert_acts_as(server.client, bridge.load(model))
    assert (server.scheduler.reloads, server.client.action_space["steer"].high) == (1, 5)


def test_split_weights_are_watched_too(watched, model, tmp_path):
    def split(source, target, weights):
        (target.parent / weights).unlink(missing_ok=True)
        options = {"save_as_external_data": True, "location": weights, "size_threshold": 64}
        onnx.save(onnx.load(source), target, **options)

    split(model, model, "first.bin")
    server = watched(model)
    server.wait()
    save_checkpoint(CASE, tmp_path / "next" / "m.onnx", 1)
    split(tmp_path / "next" / "m.onnx", tmp_path / "next" / "m.onnx", "first.bin")
    shutil.copy(tmp_path / "next" / "first.bin", tmp_path)
    server.wait()
    assert server.scheduler.reloads == 1
    assert_acts_as(server.client, bridge.load(model))

    split(tmp_path / "next" / "m.onnx", model, "second.bin")
    (tmp_path / "second.bin").rename(tmp_path / "late")
    server.wait()
    assert "second.bin" in server.scheduler.reload_error
    (tmp_path / "late").rename(tmp_path / "second.bin")
    server.wait(10)
    assert server.scheduler.reload_error is None


def test_an_edit_of_the_notes_leaves_agents_their_memory(model, peers):
    def is_refused():
        return peer.stats()["policies"][0]["reload_error"] is not None

    local, beside = bridge.load(model), sidecar.sidecar_path(model)
    with (
        serving(model, "--watch") as server,
        bridge.connect(server.address, timeout=PATIENCE) as client,
    ):
        peer, state = peers(server.address), client.step(OBS).state
        # The end of a refusal is the only sign that the server has read the edit.
        beside.write_text("{")
        wait_until(is_refused)
        sidecar.write_sidecar(beside, local.spec.replace(assumptions=("Checked by eye.",)))
        wait_until(lambda: not is_refused())
        there, here = client.step(OBS, state=state), local.step(OBS, state=np.array(state))
        np.testing.assert_allclose(there.state, here.state, atol=1e-6)
        assert client.revision == local.revision
        assert "reloaded" not in server.log


def test_a_mask_cannot_become_required_while_games_play(watched, model):
    server, spec = watched(model), bridge.load(model).spec
    steer, pedal = spec.actions
    strict = spec.replace(actions=(steer, msgspec.structs.replace(pedal, masks="required")))
    sidecar.write_sidecar(sidecar.sidecar_path(model), strict)
    server.wait()
    assert "'pedal' now requires a mask" in server.log[0]


def test_a_large_model_lives_in_a_process_that_ends_when_it_is_replaced(
    watched, model, monkeypatch
):
    def children():
        return set(psutil.Process().children()) - others

    server, others = watched(model), set(psutil.Process().children())
    monkeypatch.setattr(sources, "_MOST_BYTES_IN_PROCESS", 1000)
    save_checkpoint(CASE, model, 1)
    server.wait()
    (first,) = children()
    model.write_bytes(model.read_bytes()[:2000])
    server.wait()
    assert "cut short" in server.log[1]
    new = save_checkpoint(CASE, model, 2)
    server.wait()
    assert_acts_as(server.client, new)
    wait_until(lambda: first not in children() and len(children()) == 1, "the old ones to end", 20)
    options = {"masks": {"pedal": np.eye(3)[[2]]}, "state": np.ones((1, 32)), "seed": 1}
    there, here = (policy.step(OBS[:1], **options) for policy in (server.client, new))
    np.testing.assert_equal((there.actions, there.state), (here.actions, here.state))


@pytest.mark.slow
def test_three_reloads_of_a_large_model_leave_the_memory_as_it_was(tmp_path):
    sizes, model = (512, 2400, 2400, 2176, 32), tmp_path / "large.onnx"  # 49 MB
    space = '{"type": "box", "shape": [32], "low": -1, "high": 1}'
    shutil.move(dense_export(sizes), model)
    with (
        serving(model, "--action-space", space, "--watch") as server,
        bridge.connect(server.address, timeout=PATIENCE) as client,
    ):
        process = psutil.Process(server.process.pid)

        def memory():
            with contextlib.suppress(psutil.NoSuchProcess):  # a replaced model's, as it ends
                return sum(each.memory_info().rss for each in (process, *process.children()))

        first = memory()
        for seed in (1, 2, 3):
            shutil.move(dense_export(sizes, seed), model)
            old = client.revision
            wait_until(lambda old=old: client.step(np.zeros((1, 512))).revision != old)
        wait_until(lambda: (now := memory()) and now < 1.2 * first, "the memory to be returned")


@pytest.mark.parametrize("is_file_whole", [True, False])
def test_a_process_that_dies_is_replaced_and_agents_keep_their_memory(
    watched, model, monkeypatch, is_file_whole
):
    monkeypatch.setattr(sources, "_MOST_BYTES_IN_PROCESS", 1000)
    others, whole = set(psutil.Process().children()), model.read_bytes()
    server = watched(model)
    agents = server.client.agent(), bridge.load(model).agent()
    for agent in agents:
        agent.act(OBS[0])
    (child,) = set(psutil.Process().children()) - others
    child.kill()
    for _ in range(2):
        with pytest.raises(bridge.BridgeError, match="has ended"):
            agents[0].act(OBS[1])
    if not is_file_whole:
        model.write_bytes(whole[:2000])
        server.wait()
        assert "it cannot reload" in server.log.pop()
        model.write_bytes(whole)
    server.wait(3)
    np.testing.assert_allclose(*(agent.act(OBS[1])["steer"] for agent in agents), atol=1e-6)
    (message,) = server.log
    assert "its process had ended; reloaded" in message


def test_a_model_in_a_child_process_warns_of_bright_pixels_only_once(monkeypatch, capfd):
    monkeypatch.setattr(sources, "_MOST_BYTES_IN_PROCESS", 1000)
    case = Case("mlagents-v3-visual-vector")
    policy = PolicyFiles(case.model, bridge.load, watched=True).load().policy
    obs = case.part("obs", 0)
    with pytest.warns(UserWarning) as warned:  # noqa: PT030 - the lack of masks is warned of too
        policy.act(obs | {"obs_0": 255 * obs["obs_0"]})
    assert sum("fractions" in str(warning.message) for warning in warned) == 1
    assert "fractions" not in capfd.readouterr().err
