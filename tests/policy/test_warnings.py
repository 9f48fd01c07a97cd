"""Input that is probably a mistake is answered as before, with one warning."""

import contextlib
import json
import re
import warnings

import msgspec
import numpy as np
import pytest

import bridge
from bridge.local_policy import LocalPolicy
from tests.support.corpus import Case
from tests.support.peers import PATIENCE, Peer, running, step_request

MASKED, VISUAL = Case("mlagents-v3-branches-masked"), Case("mlagents-v3-visual-vector")
CALLS = {
    "act": lambda policy, obs, masks=None: policy.act(obs, masks=masks),
    "agent": lambda policy, obs, masks=None: policy.agent().act(obs, masks=masks),
    "step": lambda policy, obs, masks=None: policy.step(twice(obs), masks=masks and twice(masks)),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def twice(arrays):
    return {name: np.stack([array] * 2) for name, array in arrays.items()}


def with_masks(case, masks):
    policy = case.load()
    actions = [
        msgspec.structs.replace(a, masks=masks) if a.name in policy.spec.mask_sizes else a
        for a in policy.spec.actions
    ]
    return LocalPolicy(policy.model, policy.spec.replace(actions=tuple(actions)))


@pytest.fixture
def warned():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield caught


@each_call
def test_a_network_that_takes_masks_warns_once_when_it_gets_none(call, warned):
    policy, obs = MASKED.load(), MASKED.part("obs", 0)
    call(policy, obs, MASKED.part("mask", 0))
    assert not warned
    for _ in range(3):
        call(policy, obs)
        policy.set_weights(policy.get_weights())
    (warning,) = warned
    assert "takes one for 'discrete'" in str(warning.message)
    assert (warning.category, warning.filename) == (UserWarning, __file__)


def test_the_command_that_the_warning_names_ends_it(cli, tmp_path, warned):
    model = MASKED.copy_to(tmp_path).model
    bridge.load(model).act(MASKED.part("obs", 0))
    (command,) = re.findall("`policy-bridge (.+)`", str(warned.pop().message))
    assert cli(*(model if word == "MODEL" else word for word in command.split())).code == 0
    bridge.load(model).act(MASKED.part("obs", 0))
    assert not warned


def test_no_warning_where_masks_are_optional_or_no_part_of_the_network(warned):
    with_masks(MASKED, "optional").act(MASKED.part("obs", 0))
    Case("godot-rllib-two-obs").load().act(Case("godot-rllib-two-obs").part("obs", 0))
    assert not warned


@each_call
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_required_mask_is_never_left_out(call, is_remote):
    policy, obs = with_masks(MASKED, "required"), MASKED.part("obs", 0)
    with contextlib.ExitStack() as stack:
        if is_remote:
            address = stack.enter_context(running(policy)).address
            policy = stack.enter_context(bridge.connect(address, timeout=PATIENCE))
        for _ in range(2):
            with pytest.raises(bridge.BridgeError, match="as the sidecar requires") as refusal:
                call(policy, obs)
            assert refusal.value.code == "bad_mask"
            call(policy, obs, MASKED.part("mask", 0))


def test_a_sidecar_that_is_edited_by_hand_can_require_masks(cli, tmp_path):
    case, obs = MASKED.copy_to(tmp_path), MASKED.part("obs", 0)
    assert cli("init", case.model).code == 0
    path = case.model.with_suffix(".bridge.json")
    document = json.loads(path.read_text())
    document["actions"][0]["masks"] = "required"
    path.write_text(json.dumps(document | {"format_version": 2}))
    policy = bridge.load(case.model)
    policy.act(obs, masks=MASKED.part("mask", 0))
    with pytest.raises(bridge.BridgeError, match="as the sidecar requires"):
        policy.act(obs)


def test_a_required_mask_holds_for_any_client_and_for_a_host():
    policy, obs = with_masks(MASKED, "required"), MASKED.part("obs", [0])
    with running(policy) as server, contextlib.closing(Peer(server.address)) as peer:
        assert peer.ask(step_request("binary", obs))["error"]["code"] == "bad_mask"
    actions = [rows.ravel() for rows in MASKED.part("action", [0]).values()]
    assert not policy.runner.act_into(([rows.ravel().data for rows in obs.values()], actions))


@each_call
def test_pixels_of_0_to_255_warn_once_even_after_black_frames(call, warned):
    policy, obs, masks = VISUAL.load(), VISUAL.part("obs", 0), {"discrete": np.ones(3, bool)}
    image, vector = obs["obs_0"], obs["obs_1"]
    for fair in (0 * image, image, np.ones_like(image), 1.5 * image):
        call(policy, {"obs_0": fair, "obs_1": vector + 1e5}, masks)
    assert not warned
    for _ in range(3):
        call(policy, obs | {"obs_0": np.round(255 * image)}, masks)
    (warning,) = warned
    assert "'obs_0': expected an image of fractions" in str(warning.message)
    with pytest.raises(bridge.BridgeError, match="got inf"):
        call(policy, obs | {"obs_0": image + np.inf}, masks)


def test_saving_over_another_policy_keeps_its_files_but_over_its_own_does_not(tmp_path, warned):
    MASKED.load().save(tmp_path / "m.onnx")
    before = {f"{path.name}.bak": path.read_bytes() for path in tmp_path.iterdir()}
    policy = VISUAL.load()
    for _ in range(2):
        policy.set_weights(0.5 * policy.get_weights())
        policy.save(tmp_path / "m.onnx")
    (warning,) = warned
    assert "m.onnx.bak and m.bridge.json.bak" in str(warning.message)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.bak*")} == before
    assert bridge.load(tmp_path / "m.onnx").revision == policy.revision
