"""Rules that hold for every export in the corpus."""

import numpy as np
import onnx
import pytest

import bridge
from bridge import readers
from bridge.models import PRODUCER, open_model
from bridge.readers import LoadArguments, read_spec
from tests.support.corpus import READING, Case, cases
from tests.support.mutants import Mutant

EVERY_CASE = [*cases(), *cases(root=READING)]
NEED_NOTHING = ("mlagents", "mlgo", "protomotions", "rslrl", "unitree", "mjlab", "playground")
NEED_ACTIONS = [case for case in EVERY_CASE if not case.name.startswith(NEED_NOTHING)]


def assert_every_discrete_action_obeys_a_mask(policy, obs):
    count = len(next(iter(obs.values())))
    random = np.random.default_rng(0)
    for action in policy.spec.actions:
        if sizes := action.space.branches:
            forced = random.integers(sizes, size=(count, len(sizes)))
            mask = np.hstack([np.eye(n, dtype=bool)[forced[:, i]] for i, n in enumerate(sizes)])
            chosen = policy.step(obs, masks={action.name: mask}).actions[action.name]
            np.testing.assert_array_equal(chosen.reshape(count, -1), forced)
            unhindered = policy.step(obs, masks={action.name: np.ones_like(mask)})
            np.testing.assert_array_equal(
                unhindered.actions[action.name], policy.step(obs).actions[action.name]
            )


@pytest.mark.parametrize("case", EVERY_CASE, ids=str)
def test_actions_are_the_trainers_obey_masks_and_survive_a_sidecar(case, cli, tmp_path):
    copy = case.copy_to(tmp_path)
    read = copy.load()
    case.assert_replays(read)
    assert read.spec.assumptions
    if case.model.suffix == ".onnx":
        assert_every_discrete_action_obeys_a_mask(read, case.part("obs"))

    assert cli("init", copy.model, *copy.flags).code == 0
    assert copy.model.with_suffix(".bridge.json").exists()
    reloaded = bridge.load(copy.model)
    assert reloaded.spec == read.spec
    case.assert_replays(reloaded)


@pytest.mark.parametrize("case", NEED_ACTIONS, ids=str)
def test_a_missing_action_space_is_asked_for_in_both_spellings(case):
    with pytest.raises(bridge.BridgeError, match=r"action_space \(--action-space\)") as refusal:
        case.load(action_space=None)
    assert str(refusal.value).count(str(case.model)) == 1


def test_inspect_lists_every_assumption(cli):
    case = Case("schola-v13-sac-misnamed")
    shown = "".join(cli("inspect", case.model, *case.flags).out.split())
    for assumption in case.load().spec.assumptions:
        assert "".join(assumption.split()) in shown


def test_no_reader_claims_a_file_that_we_wrote(tmp_path):
    path = Case("rslrl-mlp").copy_to(tmp_path).model
    assert read_spec(open_model(path), LoadArguments()) is not None
    model = onnx.load(path)
    model.producer_name = PRODUCER
    onnx.save(model, path)
    assert read_spec(open_model(path), LoadArguments()) is None


@pytest.mark.parametrize("case", EVERY_CASE, ids=str)
def test_one_reader_claims_each_export_in_any_order(case, monkeypatch):
    model = open_model(case.model)
    (claim,) = readers.claims_to(model, LoadArguments())
    monkeypatch.setattr(readers, "ONNX_READERS", readers.ONNX_READERS[::-1])
    (again,) = readers.claims_to(model, LoadArguments())
    assert (again.exporter, again.evidence) == (claim.exporter, claim.evidence)


def test_two_claims_are_refused_with_the_evidence_for_each(tmp_path):
    mutant = Mutant("rslrl-mlp", tmp_path).set_weight("action_net.bias", [0])
    rivals = r"Stable-Baselines3 \(.*'action_net.bias'\) and rsl_rl \(.*'mlp.0.*--layout"
    with pytest.raises(bridge.BridgeError, match=rivals):
        mutant.load()
