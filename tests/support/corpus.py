"""The exports in tests/corpus, with their trainers' own answers."""

import functools
import io
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import bridge
from bridge.spec.gym_spaces import to_gym
from bridge.spec.space_forms import parse_spaces

ROOT = Path(__file__).resolve().parents[1] / "corpus"
# Cases that only the readers' tests replay, since they hold nothing new for the other routes.
READING = ROOT / "reading"


def gym_space(form):
    return to_gym(parse_spaces(form, "test", "bare"))


@functools.lru_cache(maxsize=4)
def _arrays_in(archive):
    return dict(np.load(io.BytesIO(archive)))


@dataclass(frozen=True)
class Case:
    name: str
    root: Path = ROOT

    def __str__(self):
        return self.name

    @property
    def folder(self):
        return (self.root / self.name) if (self.root / self.name).exists() else READING / self.name

    @property
    def facts(self):
        return json.loads((self.folder / "case.json").read_text())

    @property
    def model(self):
        return self.folder / self.facts["model"]

    @property
    def atol(self):
        return self.facts.get("atol", 1e-5)

    @property
    def trace_path(self):
        return self.folder / "trace.npz"

    @property
    def trace(self):
        return {key: rows.copy() for key, rows in _arrays_in(self.trace_path.read_bytes()).items()}

    @property
    def given(self):
        """The arguments as case.json has them, but with whole paths for files beside the model."""
        return {
            key: str(self.folder / value)
            if key in ("config", "statistics") and value != "embedded"
            else value
            for key, value in self.facts["given"].items()
        }

    @property
    def options(self):
        """The keyword arguments of bridge.load."""
        return {k: gym_space(v) if k.endswith("_space") else v for k, v in self.given.items()}

    @property
    def flags(self):
        """The same arguments, for the command line."""
        return [
            word
            for key, value in self.given.items()
            for word in (
                "--" + key.replace("_", "-"),
                value if isinstance(value, str) else json.dumps(value),
            )
        ]

    def part(self, prefix, rows=slice(None)):
        """The trace's "obs", "action" or "mask" arrays, by name."""
        start = f"{prefix}/"
        return {
            k.removeprefix(start): v[rows] for k, v in self.trace.items() if k.startswith(start)
        }

    def load(self, **options):
        return bridge.load(self.model, **{**self.options, **options})

    def copy_to(self, folder):
        """A copy that a test may write beside."""
        shutil.copytree(self.folder, folder / self.name)
        return Case(self.name, folder)

    def assert_replays(self, policy):
        """One agent gives the trainer's actions at every step of the trace."""
        obs, masks, expected = self.part("obs"), self.part("mask"), self.part("action")
        steps = len(next(iter(expected.values())))
        resets = self.trace.get("reset", np.zeros(steps, bool))
        agent, actions = policy.agent(), []
        for t in range(steps):
            if resets[t]:
                agent.reset()
            row_masks = {name: mask[t] for name, mask in masks.items()}
            actions.append(agent.act({k: v[t] for k, v in obs.items()}, masks=row_masks or None))
        for name, wanted in expected.items():
            got = np.array([row[name] for row in actions])
            assert got.shape == wanted.shape
            np.testing.assert_allclose(got, wanted, atol=self.atol, rtol=1e-5, err_msg=name)


def cases(pattern="*", root=ROOT):
    return [Case(path.parent.name) for path in sorted(root.glob(f"{pattern}/case.json"))]
