import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import bridge
from bridge.traces import Trace, read_trace, write_trace
from tests.support.corpus import Case
from tests.support.faults import PLANTERS, acting_on
from tests.support.servers import serving
from tests.support.tools import require_program

MIXED = Case("godot-rllib-mixed")


def planted(case, fault, folder):
    path = folder / f"{fault}.npz"
    write_trace(path, PLANTERS[fault][1](case.load(), read_trace(case.trace_path)))
    return path


def outcome(result):
    document = json.loads(result.out)
    return result.code, document["ok"], document["cause"]


def test_a_clean_trace_passes_without_torch():
    script = (
        "import sys; sys.modules.update(torch=None, matplotlib=None)\n"
        "from bridge.cli import main; main()"
    )
    words = ["parity", MIXED.model, MIXED.trace_path, *MIXED.flags, "--json"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, check=True)
    assert {"ok": True, "cause": None}.items() <= json.loads(done.stdout).items()


def test_fix_writes_a_sidecar_that_passes_and_keeps_each_old_one(cli, tmp_path):
    case = MIXED.copy_to(tmp_path)
    assert cli("init", case.model, *case.flags).code == 0
    sidecar = case.model.with_suffix(".bridge.json")
    original = sidecar.read_bytes()
    for fault in ("extra_tanh", "narrower_clip", "doubled"):
        sidecar.write_bytes(original)
        trace = planted(case, fault, tmp_path)
        assert outcome(cli("parity", case.model, trace, "--json")) == (1, False, PLANTERS[fault][0])
        assert sidecar.read_bytes() == original
        fixed = cli("parity", case.model, trace, "--fix")
        assert (fixed.code, "Took the trace as the truth" in fixed.out) == (0, True)
        assert outcome(cli("parity", case.model, trace, "--json")) == (0, True, None)
        assert "This overrides" in json.loads(sidecar.read_text())["assumptions"][0]
    assert [path.read_bytes() for path in case.folder.glob("*.bak*")] == [original] * 3


def test_fix_says_what_to_change_where_no_sidecar_helps(cli, tmp_path):
    case = MIXED.copy_to(tmp_path)
    result = cli("parity", case.model, planted(case, "every_4", tmp_path), *case.flags, "--fix")
    assert result.code == 1
    assert "decided every 4 steps" in result.out
    assert "No sidecar was written" in result.out
    assert not list(case.folder.glob("*.bridge.json"))


MISMATCHES = {
    "expected the actions": lambda c: {k: v for k, v in c.items() if k != "action/gear"},
    "Did you mean 'obs'": lambda c: {k.replace("/obs", "/Obs"): v for k, v in c.items()},
    "'obs/obs': expected the shape [9]": lambda c: {**c, "obs/obs": c["obs/obs"][:, 1:]},
    "'action/aim': expected the shape [3]": lambda c: {**c, "action/aim": c["action/aim"][:, 1:]},
    "got nan at step 0": lambda c: {**c, "action/aim": c["action/aim"] * np.nan},
    "allows nothing at step 0": lambda c: {**c, "mask/fire": np.zeros((64, 2), bool)},
    "has no memory": lambda c: {**c, "state": np.ones((64, 2))},
    "the trace is empty": lambda c: {k: v[:0] for k, v in c.items()},
    "expected 64 rows": lambda c: {**c, "action/aim": c["action/aim"][:60]},
}


@pytest.mark.parametrize("message", MISMATCHES)
def test_a_trace_that_does_not_fit_is_bad_input(cli, tmp_path, message):
    np.savez(tmp_path / "t.npz", **MISMATCHES[message](MIXED.trace))
    result = cli("parity", MIXED.model, tmp_path / "t.npz", *MIXED.flags)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_observations_that_training_joined_are_refused_with_the_flag_that_cures_it(cli):
    case = Case("godot-rllib-two-obs")
    words = ["parity", case.model, case.trace_path]
    result = cli(*words, "--action-space", json.dumps(case.given["action_space"]))
    assert (result.code, "give --observation-space" in result.err) == (2, True)
    assert cli(*words, *case.flags).code == 0


@pytest.mark.parametrize(
    "words", [["--atol", "-1"], ["--atol", "nan"], ["--policy", "a"], ["--frame-stack", "2"],
              ["--report", "trace.npz"]],
)  # fmt: skip
def test_options_that_make_no_sense_are_refused(cli, words):
    result = cli("parity", MIXED.model, MIXED.trace_path, *MIXED.flags, *words)
    assert (result.code, words[0].strip("-") in result.err) == (2, True)


def test_only_a_long_trace_gets_a_progress_bar(cli, tmp_path):
    write_trace(tmp_path / "t.npz", read_trace(MIXED.trace_path).take(np.arange(20_000) % 64))
    result = cli("parity", MIXED.model, tmp_path / "t.npz", *MIXED.flags, "--json")
    assert outcome(result) == (0, True, None)
    assert "Replaying 20,000 steps" in result.err
    assert "100%" in result.err
    assert "Replaying" not in cli("parity", MIXED.model, MIXED.trace_path, *MIXED.flags).err


def test_a_server_is_judged_through_its_socket_and_its_own_recording_is_doubted(cli, tmp_path):
    case, recording = Case("godot-rllib-lstm"), tmp_path / "served.jsonl"
    faults = ["never_cleared", "extra_tanh", "recorded_reversed_vector", "seeded"]
    with serving(
        f"car={case.model}", *case.flags, "--token", "key", "--record", recording
    ) as server:
        words = ["--token", "key", "--policy", "car", "--json"]
        assert outcome(cli("parity", server.address, case.trace_path, *words)) == (0, True, None)
        own = cli("parity", case.model, recording, *case.flags)
        assert (own.code, "proves nothing" in own.err) == (0, True)
        for fault in faults:
            result = cli("parity", server.address, planted(case, fault, tmp_path), *words)
            assert outcome(result) == (1, False, PLANTERS[fault][0])
        assert cli("parity", server.address, case.trace_path, "--token", "other").code == 2
        assert cli("parity", server.address, case.trace_path, *words, "--fix").code == 2


@pytest.mark.parametrize("fault", ["no_tanh", "no_rescale", "permuted_joints"])
def test_a_baked_file_is_diagnosed_and_fixed(cli, tmp_path, fault):
    case, baked = Case("sb3-sac-actor"), tmp_path / "baked.onnx"
    assert cli("bake", case.model, *case.flags, "-o", baked).code == 0
    trace = planted(case, fault, tmp_path)
    assert outcome(cli("parity", baked, trace, "--fix", "--json")) == (0, True, PLANTERS[fault][0])
    assert cli("parity", baked, trace).code == 0


@pytest.mark.cpp
def test_a_compiled_file_is_run_and_sampled_and_said_to_be_stale(cli, tmp_path):
    require_program("gcc")
    case, source = MIXED.copy_to(tmp_path), tmp_path / "policy.c"
    assert cli("init", case.model, *case.flags).code == 0
    assert cli("compile", case.model, "--to", "c", "-o", source, "--no-check").code == 0
    drawn = cli("parity", source, planted(case, "seeded", tmp_path), "--json")
    assert (outcome(drawn), json.loads(drawn.out)["stale"]) == ((1, False, "sampled"), False)
    assert "the policy's own distribution" in drawn.out
    squashed = planted(case, "extra_tanh", tmp_path)
    assert "the model that it was made from" in cli("parity", source, squashed, "--fix").err
    assert cli("parity", case.model, squashed, "--fix").code == 0
    stale = cli("parity", source, squashed, "--json")
    assert (outcome(stale), json.loads(stale.out)["stale"]) == ((1, False, "tanh"), True)
    assert "is stale" in stale.err
    assert cli("compile", case.model, "--to", "c", "-o", source, "--no-check").code == 0
    again = cli("parity", source, squashed)
    assert (again.code, "stale" in again.err) == (0, False)


def test_a_report_replaces_an_earlier_report_and_keeps_any_other_file(cli, tmp_path):
    page, case = tmp_path / "index.html", Case("sb3-dqn-qnet")
    page.write_text("<p>my site</p>")
    for is_first in (True, False):
        result = cli("parity", case.model, case.trace_path, *case.flags, "--report", page)
        assert (result.code, "index.html.bak" in result.err) == (0, is_first)
    assert [path.read_text() for path in tmp_path.glob("*.bak*")] == ["<p>my site</p>"]
    assert "Passed" in page.read_text(encoding="utf-8")


def test_the_atol_that_rounding_suggests_passes(cli, tmp_path):
    case, trace = Case("sb3-ppo-box"), tmp_path / "t.npz"
    np.savez(trace, **{key: column.round(3) for key, column in case.trace.items()})
    result = cli("parity", case.model, trace, *case.flags)
    (atol,) = re.findall(r"--atol (\S+)\.", result.out)
    assert (result.code, "cause: rounding" in result.out) == (1, True)
    assert cli("parity", case.model, trace, *case.flags, "--atol", atol).code == 0


def test_the_statistics_that_a_fit_asks_for_are_taken_and_written(cli, tmp_path):
    case, trace, saved = (
        Case("sb3-ppo-box").copy_to(tmp_path),
        tmp_path / "t.npz",
        tmp_path / "s.npz",
    )
    mean, std = np.array([1, -2, 0.5, 0.3, -0.4]), np.array([2, 0.5, 3, 1.5, 0.7])
    np.savez(trace, **{**case.trace, "obs/input": case.trace["obs/input"] * std + mean})
    np.savez(saved, mean=mean, var=std**2)
    assert "true ones with --vec-normalize" in cli("parity", case.model, trace, *case.flags).out
    result = cli("parity", case.model, trace, *case.flags, "--vec-normalize", saved, "--fix")
    assert "by the statistics of --vec-normalize" in result.out
    assert "leave out the model's flags" in result.out
    assert cli("parity", case.model, trace).code == 0


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A PPO trained under VecNormalize, exported with its statistics and without."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    from tests.support.training import toys, train

    folder, env = tmp_path_factory.mktemp("trained"), VecNormalize(toys())
    model = train(PPO, env)
    model.save(folder / "ppo.zip")
    env.save(folder / "stats.pkl")
    bridge.export(model, folder / "good.onnx", vec_normalize=env)
    bridge.export(model, folder / "blank.onnx", vec_normalize=False)
    stats = env.obs_rms
    raw = np.random.default_rng(0).normal(stats.mean, stats.var**0.5, (64, len(stats.mean)))
    raw = raw.astype(np.float32)
    actions = model.predict(env.normalize_obs(raw), deterministic=True)[0]
    return folder, Trace({"obs": raw}, {"action": actions}), env.normalize_obs(raw)


def test_against_shows_a_broken_export_that_its_own_trace_hides(cli, trained, tmp_path):
    folder, trace, _ = trained
    own = replace(acting_on(bridge.load(folder / "blank.onnx"), trace), source="policy-bridge")
    write_trace(path := tmp_path / "own.npz", own)
    words = [
        path,
        "--against",
        folder / "ppo.zip",
        "--vec-normalize",
        folder / "stats.pkl",
        "--json",
    ]
    assert outcome(cli("parity", folder / "blank.onnx", path, "--json")) == (0, True, None)
    assert outcome(cli("parity", folder / "good.onnx", *words)) == (0, True, None)
    broken = cli("parity", folder / "blank.onnx", *words)
    assert outcome(broken) == (1, False, "normalization")
    assert "--vec-normalize" in json.loads(broken.out)["explanation"]
    assert "proves nothing" not in broken.err


def test_an_export_knows_its_own_statistics(cli, trained, tmp_path):
    folder, trace, normalised = trained
    good, blank = (bridge.load(folder / name) for name in ("good.onnx", "blank.onnx"))
    for wrong in (
        replace(trace, observations={"obs": normalised}),
        acting_on(good, trace, observations={"obs": normalised}),
        acting_on(blank, trace),
    ):
        write_trace(tmp_path / "t.npz", wrong)
        result = cli("parity", folder / "good.onnx", tmp_path / "t.npz", "--json")
        assert outcome(result) == (1, False, "normalization")
