"""The C functions as a game calls them, from a library that is built with plain flags."""

import ctypes
import json
import re
import subprocess

import msgspec
import numpy as np
import pytest

import bridge
from bridge.compiler import compile_policy
from bridge.compiler.languages import C
from bridge.spec.sidecar import sidecar_path, write_sidecar
from tests.support import made_up
from tests.support.tools import require_program

pytestmark = pytest.mark.cpp

# More agents than the workspace has next states for.
HUGE_CROWD = 5000


class Library:
    """`made_up.adder`, or another with its arrays."""

    def __init__(self, model):
        folder = self.folder = model.parent
        compile_policy(bridge.load(model), C, folder / "adder.c", check=False)
        command = [require_program("cc"), "-O2", "-shared", "-fPIC", "adder.c", "-o", "adder.so"]
        subprocess.run(command, cwd=folder, check=True)
        self.c, pointer = ctypes.CDLL(str(folder / "adder.so")), ctypes.c_void_p
        self.c.adder_step.argtypes = [
            pointer,
            ctypes.c_size_t,
            *[pointer] * 3,
            ctypes.c_int64,
            pointer,
        ]
        self.c.adder_step.restype = pointer
        self.c.adder_error_code.argtypes = [pointer]
        self.c.adder_error_code.restype = self.c.adder_description.restype = ctypes.c_char_p
        self.workspace_size = self.c.adder_workspace_size()

    def step(self, observations, state, masks=None, **changes):
        """The actions, or the code and the message. The workspace is misaligned, and guarded."""
        agents, memory = len(observations), np.full(self.workspace_size + 2, 255, np.uint8)
        actions = np.full((agents, 5), np.nan, np.float32)
        arrays = {"workspace": memory[1:], "observations": observations, "masks": masks}
        arrays |= {"state": state, "actions": actions} | changes
        workspace, *inputs, outputs = (a if a is None else a.ctypes.data for a in arrays.values())
        error = self.c.adder_step(workspace, agents, *inputs, -1, outputs)
        assert memory[0] == memory[-1] == 255
        if error:
            return self.c.adder_error_code(error).decode(), ctypes.string_at(error).decode()
        return actions


@pytest.fixture(scope="module")
def adder(tmp_path_factory):
    return Library(made_up.adder(tmp_path_factory.mktemp("library") / "adder.onnx"))


def crowd(agents):
    speeds = np.arange(agents, dtype=np.float32)[:, None] / 4096
    return np.hstack([speeds, -speeds, np.ones_like(speeds)]), speeds / 2


@pytest.mark.parametrize("agents", [0, 1, 97, HUGE_CROWD])
def test_each_agent_of_a_crowd_gets_its_own_action_and_state(agents, adder):
    observations, state = crowd(agents)
    speeds = observations[:, :1]
    actions = adder.step(observations, state)
    np.testing.assert_array_equal(actions[:, :2], speeds * [1.5, -0.5])
    np.testing.assert_array_equal(state, speeds * 1.5)


@pytest.mark.parametrize("agents", [2, 97, HUGE_CROWD])
def test_when_the_last_agent_fails_no_agents_state_has_changed(agents, adder):
    observations, state = crowd(agents)
    observations[-1, 0] = state[-1] = 3e38
    before = state.copy()
    assert adder.step(observations, state)[0] == "bad_output"
    np.testing.assert_array_equal(state, before)


def test_masks_follow_their_agents_from_block_to_block(adder):
    observations, state = crowd(200)
    masks = np.ones((200, 7), bool)
    masks[:, :3] = np.eye(3, dtype=bool)[np.arange(200) % 7 % 3]
    assert adder.step(observations, state, masks)[:, 2].tolist() == [
        10 + n % 7 % 3 for n in range(200)
    ]


@pytest.mark.parametrize("argument", ["workspace", "actions"])
def test_a_null_array_is_refused(argument, adder):
    code, message = adder.step(*crowd(1), **{argument: None})
    assert (code, message.startswith(f"{argument}: expected")) == ("bad_request", True)


def test_masks_that_the_sidecar_requires_cannot_be_null(tmp_path):
    model = made_up.adder(tmp_path / "adder.onnx")
    spec = bridge.load(model).spec
    move, pick, lights = spec.actions
    pick = msgspec.structs.replace(pick, masks="required")
    write_sidecar(sidecar_path(model), spec.replace(actions=(move, pick, lights)))
    library = Library(model)
    code, message = library.step(*crowd(1))
    assert (code, message.startswith("mask 'pick'")) == ("bad_mask", True)
    assert library.step(*crowd(1), np.ones((1, 7), bool))[0, 2] == 12


def test_the_header_and_the_description_say_where_everything_lies(adder):
    header = (adder.folder / "adder.h").read_text()
    macros = {name: int(n) for name, n in re.findall(r"#define ADDER_(\w+) (\d+)", header)}
    assert macros == {
        "OBSERVATION_SIZE": 3,
        "MASK_SIZE": 7,
        "STATE_SIZE": 1,
        "ACTION_SIZE": 5,
        "OBSERVATION_AT_SPEED": 0,
        "OBSERVATION_AT_GEAR": 2,
        "MASK_AT_PICK": 0,
        "MASK_AT_LIGHTS": 3,
        "ACTION_AT_MOVE": 0,
        "ACTION_AT_PICK": 2,
        "ACTION_AT_LIGHTS": 3,
        "WORKSPACE_SIZE": adder.workspace_size,
    }
    description = json.loads(adder.c.adder_description())
    assert [action["name"] for action in description["actions"]] == ["move", "pick", "lights"]


def test_cpp_can_call_it_through_the_header(adder):
    game = (
        '#include "adder.h"\nint main() { return adder_workspace_size() != ADDER_WORKSPACE_SIZE; }'
    )
    (adder.folder / "game.cpp").write_text(game)
    build = [require_program("g++"), "-Wall", "-Werror", "game.cpp", adder.folder / "adder.so"]
    subprocess.run(build, cwd=adder.folder, check=True)
    subprocess.run([adder.folder / "a.out"], check=True)
