"""The loops in C that the node has built for a large crowd on its own server."""

import contextlib
import json

import psutil
import pytest

from bridge.spec.sidecar import sidecar_path, write_sidecar
from tests.conformance.served import MIXED
from tests.godot.game import Game, assert_trainers_action, running_game
from tests.support.godot import make_project
from tests.support.servers import serving, wait_until
from tests.support.tools import require_program

pytestmark = pytest.mark.godot

IN_C = ["native_loops.gd"] * 2
NOTICE = "the loops over a large crowd stay in GDScript"


@pytest.fixture
def model(tmp_path):
    require_program("cc")
    copy = MIXED.copy_to(make_project(tmp_path / "私の game"))
    write_sidecar(sidecar_path(copy.model), copy.load().spec)
    return copy.model


@contextlib.contextmanager
def crowd(model, agents, variables=None, **properties):
    """A Godot of its own, since loops that it loads stay loaded."""
    project = next(folder for folder in model.parents if (folder / "project.godot").exists())
    with running_game(project, **variables or {}) as driver:
        game = Game(driver, project)
        literals = [json.dumps(MIXED.part("obs", t % 3)["obs"].tolist()) for t in range(agents)]
        children = [(str(n), "reciter", {"literal": each}) for n, each in enumerate(literals)]
        game.start(*children, model_path=str(model), **properties)
        yield game
        game.stop()
        assert [each for each in game.complaints if "Decision Period" not in each] == []


def callers_in_a_right_tick(game):
    tick = game.tick()
    for n in range(3):
        assert_trainers_action(tick.action(str(n)), MIXED, n)
    return game.get("0", "callers")


def test_a_large_crowd_plays_on_while_its_loops_are_built_once(model):
    with crowd(model, 100) as game:
        wait_until(lambda: callers_in_a_right_tick(game) == IN_C, "the loops", 60)
    with crowd(model, 100, {"CC": "no-compiler"}) as game:
        wait_until(lambda: callers_in_a_right_tick(game) == IN_C, "the kept loops", 60)
        assert NOTICE not in game.log


def test_without_a_compiler_the_crowd_plays_and_the_fix_is_said_once(model):
    with crowd(model, 100, {"CC": "no-compiler"}) as game:
        wait_until(lambda: callers_in_a_right_tick(game) and NOTICE in game.log, "a notice", 60)
        game.add("late", "reciter", literal=game.get("0", "literal"))
        assert callers_in_a_right_tick(game) != IN_C
        assert len(psutil.Process(game.pid).children()) == 1
        (line,) = (line for line in game.log.splitlines() if NOTICE in line)
        assert "CC names 'no-compiler', which was not found" in line


def test_nothing_is_built_for_a_small_crowd_or_for_a_server_that_a_shipped_game_may_use(model):
    def assert_never_built(game, servers):
        callers_in_a_right_tick(game)
        assert len(psutil.Process(game.pid).children()) == servers
        assert not (game.project / ".godot" / "policy_bridge").exists()

    with crowd(model, 99) as game:
        assert_never_built(game, 1)
    with serving(model) as server, crowd(model, 100, address=server.address) as game:
        assert_never_built(game, 0)
