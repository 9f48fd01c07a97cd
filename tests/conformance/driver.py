"""The suite's end of the line to a driver. README.md defines the commands."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest

# Generous, because a healthy run never waits this long and a busy machine may.
PATIENT = 20.0
HASTY = 0.25
_STARTUP_SECONDS = 60

SERVER_AWAY = {"timeout", "closed"}
UNREADABLE = {"bad_reply", *SERVER_AWAY}


class RefusalError(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


class Driver:
    def __init__(self, line, log):
        self._line, self._log = line, log
        self._clients = 0

    def ask(self, op, **fields):
        self._line.write(json.dumps({"op": op, **fields}).encode() + b"\n")
        self._line.flush()
        text = self._line.readline()
        if not text:
            pytest.fail(f"the driver died:\n{self._log.read_text(errors='replace')}")
        answer = json.loads(text)
        if not answer["ok"]:
            raise RefusalError(answer["code"], answer["message"])
        return answer

    def connect(self, address, *, policy="", token="", timeout=PATIENT):
        self._clients += 1
        name = f"client{self._clients}"
        answer = self.ask(
            "connect", client=name, address=address, policy=policy, token=token, timeout=timeout
        )
        return Client(self, name, answer["policy"])

    def decode(self, sidecar, outputs, masks):
        agents = len(next(iter(outputs.values())))
        answer = self.ask(
            "decode", sidecar=sidecar, agents=agents, outputs=_flat(outputs), masks=_flat(masks)
        )
        return _rows(answer["actions"], agents)


class Client:
    def __init__(self, driver, name, description):
        self._driver, self._name = driver, name
        self.description = description

    def step(self, obs, *, masks=None, seed=None, reset=()):
        """Every array has a row for each agent; each row of an action comes back flat."""
        agents = len(next(iter(obs.values())))
        answer = self._driver.ask(
            "step",
            client=self._name,
            agents=agents,
            obs=_flat(obs),
            masks=_flat(masks or {}),
            seed="" if seed is None else str(seed),
            reset=[int(agent) for agent in reset],
        )
        return _rows(answer["actions"], agents)

    def close(self):
        self._driver.ask("close", client=self._name)


@contextmanager
def running_driver(command, log, **variables):
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("wb") as output:
        arguments = [*map(str, command), str(listener.getsockname()[1])]
        process = subprocess.Popen(
            arguments, stdout=output, stderr=output, cwd=log.parent, env=os.environ | variables
        )
        try:
            with _accept(listener, process, log) as connection, connection.makefile("rwb") as line:
                connection.settimeout(3 * PATIENT)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                yield Driver(line, log)
            assert process.wait(PATIENT) == 0, log.read_text(errors="replace")
        finally:
            process.kill()
            process.wait()


def refusal(call, *arguments, **options):
    """The error that the call must end in."""
    with pytest.raises(RefusalError) as caught:
        call(*arguments, **options)
    return caught.value


def eventually(call, *arguments, despite=SERVER_AWAY, **options):
    """The call's result, tried again while it is refused with one of these codes."""
    deadline = time.monotonic() + PATIENT
    while True:
        try:
            return call(*arguments, **options)
        except RefusalError as error:
            if error.code not in despite or time.monotonic() > deadline:
                raise
        time.sleep(0.02)


def _accept(listener, process, log):
    listener.settimeout(1)
    for _ in range(_STARTUP_SECONDS):
        try:
            return listener.accept()[0]
        except TimeoutError:
            if process.poll() is not None:
                break
    pytest.fail(f"the driver never connected:\n{log.read_text(errors='replace')}")


def _flat(arrays):
    def numbers(rows):
        array = np.asarray(rows, np.float64 if np.asarray(rows).dtype == object else None)
        values = (array.astype(np.uint8) if array.dtype == bool else array).ravel().tolist()
        return [None if value != value else value for value in values]

    return {name: numbers(rows) for name, rows in arrays.items()}


def _rows(actions, agents):
    return {name: np.array(flat, np.float64).reshape(agents, -1) for name, flat in actions.items()}
