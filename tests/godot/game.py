"""The tests' end of scripts/game_driver.gd."""

import contextlib
import json
from dataclasses import dataclass

import numpy as np
import psutil

from tests.conformance.driver import running_driver
from tests.conformance.peer import Y
from tests.conformance.served import assert_actions, episode_starts
from tests.support.godot import complaints, godot_command
from tests.support.servers import wait_until

PATIENT_MSEC, HASTY_MSEC = 20_000, 20
SERVER, COMPILED = 1, 2
HOLD, NEUTRAL = 0, 1
DECLARED, SORTED = 1, 2
INHERIT, DISABLED = 0, 4


@dataclass
class Tick:
    """What the agents were given, by name, and what the node signalled."""

    actions: dict
    events: list

    @property
    def fallbacks(self):
        return [event for event in self.events if "code" in event]

    @property
    def codes(self):
        return [event["code"] for event in self.fallbacks]

    def action(self, agent="a"):
        (action,) = self.actions[agent]
        return action


class Game:
    """A scene with one PolicyBridge node, called Bridge."""

    def __init__(self, driver, project):
        self._driver, self.project = driver, project
        self._log_start = len(self._whole_log())
        self.pid = None

    def start(self, *children, **properties):
        """By default it decides on every tick, and a busy machine does not make it fall back.

        Each child is a name, a script and properties, and enters the tree with the scene.
        """
        settings = {"decision_period": 1, "deadline_msec": PATIENT_MSEC, **properties}
        others = [{"name": n, "script": s, "properties": _plain(p)} for n, s, p in children]
        self.pid = self._driver.ask("start", properties=settings, children=others)["pid"]

    def stop(self):
        if self.pid:
            self._driver.ask("stop")
        self.pid = None

    def add(self, name, script="puppet", **properties):
        self._driver.ask("add", name=name, script=script, properties=_plain(properties))

    def remove(self, name):
        self._driver.ask("remove", name=name)

    def get(self, name, member):
        return self._driver.ask("get", name=name, property=member)["value"]

    def direct(self, method, agent, *arguments):
        asked = {"method": method, "agent": agent, "arguments": _plain(arguments)}
        return self._driver.ask("direct", **asked)["value"]

    def pace(self, **changes):
        """Change the engine's properties, and give its physics rate and time scale."""
        return self._driver.ask("pace", changes=changes)["pace"]

    def tick(self, ticks=1, *, until_acting=False, **changes):
        answer = self._driver.ask(
            "tick", ticks=ticks, until_acting=until_acting, changes=_plain(changes)
        )
        return Tick(answer["actions"], answer["events"])

    def tick_until_answered(self, **changes):
        """The first tick with no fallback."""
        self.tick(0, **changes)
        return wait_until(lambda: not (tick := self.tick()).fallbacks and tick, "an answer")

    @contextlib.contextmanager
    def extension(self, path):
        assert self._driver.ask("extension", path=str(path), is_loaded=True)["status"] == 0
        yield
        assert self._driver.ask("extension", path=str(path), is_loaded=False)["status"] == 0

    def overlay(self):
        return self._driver.ask("overlay")

    def assert_replays(self, case, steps=slice(None), agent="a"):
        for t in range(len(episode_starts(case)))[steps]:
            tick = self.tick(until_acting=True, **{agent: situation(case, t)})
            assert tick.fallbacks == []
            assert_trainers_action(tick.action(agent), case, t)

    @property
    def log(self):
        return self._whole_log()[self._log_start :].decode(errors="replace")

    @property
    def complaints(self):
        return complaints(self.log)

    def take_complaints(self):
        """Those so far, which then no longer count against the test."""
        taken, self._log_start = self.complaints, len(self._whole_log())
        return taken

    def _whole_log(self):
        return (self.project / "godot.log").read_bytes()


@contextlib.contextmanager
def running_game(project, **variables):
    command = godot_command("--fixed-fps", 60, "--script", "game_driver.gd", "--")
    with running_driver(command, project / "godot.log", **variables) as driver:
        yield driver


def situation(case, t):
    """An agent's properties at one step of a trace."""
    masks = case.part("mask", t)
    return {"obs": case.part("obs", t), "done": episode_starts(case)[t]} | (
        {"masks": masks} if masks else {}
    )


def said(tick, agent="a"):
    """The scripted peer's answers to an agent in a tick."""
    return [action[Y][0] for action in tick.actions[agent]]


def assert_trainers_action(action, case, t):
    rows = {name: np.reshape(value, (1, -1)) for name, value in action.items()}
    assert_actions(rows, case.part("action", [t]), case.atol)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _plain(value):
    return json.loads(
        json.dumps(value, default=lambda array: array.tolist()), parse_constant=lambda _: None
    )
