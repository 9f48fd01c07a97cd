"""A Godot project as a game. `driver.gd` runs inside it, and waits for us at each decision."""

import base64
import contextlib
import json
import os
import re
import secrets
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.compiler.toolchains import find_godot
from bridge.errors import BridgeError, warn_user
from bridge.playing.game import Actions, GodotImage, Role, Turn
from bridge.playing.godot_project import models_in, prepare_copy
from bridge.spec import NamedSpaces
from bridge.spec.space_forms import read_spaces

_SILENT_SECONDS = 120
_EXIT_SECONDS = 5
_LENGTH = struct.Struct("<I")
_ERROR = re.compile(r"^(?:SCRIPT ERROR|ERROR|Error): (.*(?:\n\s+at: .*)?)", re.MULTILINE)


class GodotGame:
    """Runs `scene`, or else the main scene, from a copy of `project` in the folder `scratch`."""

    is_episodic = False

    def __init__(self, project: Path, scratch: Path, scene: str | None, *, window: bool) -> None:
        self.name = str(project)
        self.models: Sequence[Path] = models_in(project)
        self._project = project
        self._scratch = scratch
        self._roles: dict[str, Role] = {}
        self._has_warned = False
        godot, copy = find_godot(), scratch / "project"
        prepare_copy(godot, project, copy)
        # With a fixed frame rate, Godot never waits for the clock.
        self._command = [godot, "--path", str(copy), "--fixed-fps", "60"]
        self._command += ["--disable-vsync"] if window else ["--headless"]
        self._command += [f"res://{scene.removeprefix('res://')}"] if scene else []

    @contextlib.contextmanager
    def start(self, seed: int) -> Iterator["_GodotSession"]:
        with contextlib.ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            token = secrets.token_hex(16)
            variables = {
                "POLICY_BRIDGE_PLAY": f"{listener.getsockname()[1]} {token} {seed}",
                # These hold user://, and so the player's saved games.
                **dict.fromkeys(("XDG_DATA_HOME", "APPDATA"), str(home)),
            }
            log = home / "output.txt"
            process = subprocess.Popen(
                self._command,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(log.open("wb")),
                stderr=subprocess.STDOUT,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            connection = _accept(listener, process, token)
            if connection is None:
                raise BridgeError(f"{self.name}: the game did not start. {_complaint(log)}")
            yield _GodotSession(self, stack.enter_context(connection), process, log)
            self._warn_of_errors(log)

    def role(self, facts: dict[str, Any]) -> Role:
        """The role of an agent that has just joined. The first to have it describes it."""
        path = facts["model"].replace("\\", "/").removeprefix("res://")
        name = path or facts["policy"]
        if name not in self._roles:
            role = Role(
                name,
                self._project / path if path else None,
                _spaces(facts["actions"], "get_action_space()", "action"),
                _spaces(facts["observations"], "get_obs_space()", "obs"),
                facts["period"] or None,
                facts["usual_period"],
                facts["samples"],
                facts["fixes_order"],
            )
            self._roles.setdefault(name, role)
        return self._roles[name]

    def _warn_of_errors(self, log: Path) -> None:
        if not self._has_warned and "SCRIPT ERROR" in _tail(log):
            self._has_warned = True
            warn_user(f"a script of the game failed, which may spoil the scores. {_complaint(log)}")


class _GodotSession:
    def __init__(
        self,
        game: GodotGame,
        connection: socket.socket,
        process: "subprocess.Popen[bytes]",
        log: Path,
    ) -> None:
        self._game = game
        self._connection = connection
        self._process = process
        self._log = log
        self._roles: dict[int, Role] = {}

    def advance(self, actions: Mapping[int, Actions], ticks: int) -> list[Turn] | None:
        given = [
            [seat, {name: _typed(value) for name, value in named.items()}]
            for seat, named in actions.items()
        ]
        request = json.dumps({"ticks": ticks, "actions": given}).encode()
        try:
            self._connection.sendall(_LENGTH.pack(len(request)) + request)
            reply = json.loads(_receive(self._connection))
        except TimeoutError:
            raise self._failure(f"the game was silent for {_SILENT_SECONDS} s") from None
        except (OSError, EOFError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            if self._process.returncode == 0 and self._roles:
                return None
            raise self._failure("the game stopped") from None
        if "error" in reply:
            raise self._failure(reply["error"])
        return [self._turn(agent) for agent in reply["agents"]]

    def _turn(self, agent: dict[str, Any]) -> Turn:
        seat = agent["seat"]
        if "role" in agent:
            self._roles[seat] = self._game.role(agent["role"])
        observations = {name: _observed(sent) for name, sent in agent["obs"].items()}
        masks, neutral = (
            {name: _numbers(text) for name, text in agent.get(kind, {}).items()}
            for kind in ("masks", "neutral")
        )
        role = self._roles[seat]
        return Turn(seat, role, agent["reward"], observations, agent["first"], masks, neutral)

    def _failure(self, problem: str) -> BridgeError:
        return BridgeError(f"{self._game.name}: {problem}. {_complaint(self._log)}".strip())


def _accept(
    listener: socket.socket, process: "subprocess.Popen[bytes]", token: str
) -> socket.socket | None:
    """The game's connection, or None if it ended or hung before it made one."""
    listener.settimeout(0.1)
    deadline = time.monotonic() + _SILENT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, EOFError), contextlib.ExitStack() as stack:
            connection = stack.enter_context(listener.accept()[0])
            connection.settimeout(_SILENT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if _exactly(connection, len(token)) == token.encode():
                stack.pop_all()
                return connection
    return None


def _receive(connection: socket.socket) -> bytes:
    return _exactly(connection, _LENGTH.unpack(_exactly(connection, _LENGTH.size))[0])


def _exactly(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise EOFError
        data += more
    return bytes(data)


def _typed(value: Array) -> list[Any]:
    """An action and whether it is whole, since JSON gives Godot only floats."""
    is_whole = value.dtype.kind != "f"
    return [value.item() if is_whole and not value.ndim else value.ravel().tolist(), is_whole]


def _observed(sent: str | dict[str, Any]) -> Array | GodotImage:
    if isinstance(sent, str):
        return _numbers(sent)
    formats = (np.frombuffer(base64.b64decode(text), np.uint8) for text in sent["formats"].values())
    return GodotImage([flat.reshape(sent["height"], sent["width"], -1) for flat in formats])


def _numbers(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), "<f8")


def _spaces(declared: object, source: str, bare_name: str) -> NamedSpaces | None:
    return read_spaces(json.dumps(declared), source, bare_name) if declared else None


def _tail(log: Path, size: int = 1 << 20) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read().decode(errors="replace")


def _complaint(log: Path) -> str:
    """Godot's first script error, else its last error of any kind."""
    found = list(_ERROR.finditer(_tail(log)))
    found = [error for error in found if error[0].startswith("SCRIPT")][:1] or found[-1:]
    return f"Godot says: {' '.join(found[0][1].split())[:400]}" if found else ""
