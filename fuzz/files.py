"""Fuzz the readers of users' files: `python -m fuzz.files sidecar|trace|deploy [SECONDS]`.

It needs atheris. Each file must be read and then work, or be refused with a `BridgeError`.
Keep each finding as a test beside those of its reader.
"""

import contextlib
import io
import json
import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np
import yaml

with atheris.instrument_imports(include=["bridge.spec", "bridge.traces", "bridge.readers"]):
    import bridge
    import bridge.loading
    from bridge.spec import sidecar
    from bridge.spec.examples import example_observation
    from bridge.traces import TraceWriter, read_trace, write_trace

from tests.support.corpus import Case

FOLDER = Path(tempfile.mkdtemp(prefix="policy-bridge-fuzz-"))
ROBOT = Case("rslrl-mlp")
DESCRIBED = [Case("godot-rllib-lstm"), Case("mlagents-v3-hybrid-named"), ROBOT]
ODD_VALUES = [
    None, True, 0, 1, -1, 2, 0.5, 1000, 2**63, 1e-300, 1e300, float("inf"), float("nan"),
    "", "obs", "\ud800", [], [0], [[]], [1, -1], [None], {}, {"type": "box"},
]  # fmt: skip


def play(policy):
    """A policy that loaded gives finite actions of its spaces' shapes, or refuses."""
    spec, numbers = policy.spec, np.random.default_rng(0)
    assert sidecar.from_text(sidecar.to_text(spec), "the copy") == spec
    obs = {entry.name: example_observation(entry, 2, numbers) for entry in spec.observations}
    step = policy.step(obs, state=policy.step(obs).state)
    for action in spec.actions:
        assert step.actions[action.name].shape == (2, *action.space.array_shape)
        assert np.isfinite(step.actions[action.name]).all()


def check_sidecar(data):
    """The first byte picks the model."""
    if data:
        model = FOLDER / f"{data[0] % len(DESCRIBED)}.onnx"
        sidecar.sidecar_path(model).write_bytes(data[1:])
        sidecar.read_sidecar(sidecar.sidecar_path(model))  # far quicker to refuse than `load`
        play(bridge.load(model))


def sidecar_seeds():
    (FOLDER / "seed.yaml").write_bytes(next(deploy_seeds()))
    for number, case in enumerate(DESCRIBED):
        policy = (
            bridge.load(case.model, config=FOLDER / "seed.yaml") if case is ROBOT else case.load()
        )
        policy.save(FOLDER / f"{number}.onnx")
        yield bytes([number]) + sidecar.to_text(policy.spec).encode()


def check_trace(data):
    (FOLDER / "trace").write_bytes(data)
    trace = read_trace(FOLDER / "trace")
    assert {len(column) for column in trace.columns.values()} == {len(trace)}
    assert len(trace.take(slice(1))) == 1


def trace_seeds():
    trace = read_trace(DESCRIBED[0].trace_path).take(slice(2))
    for name in ("seed.npz", "seed.jsonl"):
        write_trace(FOLDER / name, trace)
        yield (FOLDER / name).read_bytes()
    with TraceWriter(FOLDER / "unpacked.npz", "game") as writer:
        writer.add({"x": [[0.5]]}, {"a": [1]}, {"a": [[True, False]]}, [True], ["Ann"], [[0.0]])
        yield writer.path.read_bytes()
    np.savez(stored := io.BytesIO(), **trace.columns, agent=["a", "b"], source="game")
    yield stored.getvalue()
    yield b'[{"obs/x": [1], "action/a": 0, "mask/a": [1, 0], "agent": 3, "state": [0.5]}]'


def check_deploy(data):
    (FOLDER / "deploy.yaml").write_bytes(data)
    play(bridge.load(ROBOT.model, config=FOLDER / "deploy.yaml"))


def deploy_seeds():
    spec = ROBOT.load().spec
    inputs, joints = spec.observations[0].space.size, spec.actions[0].space.size
    terms = {
        "lean": {"params": {}, "clip": [-5, 5], "scale": [0.5, 2.0]},
        "rest": {"clip": None, "scale": [1.0] * (inputs - joints - 2), "history_length": 1},
        "last_action": {"scale": [1.0] * joints},
    }
    action = {"scale": [0.25] * joints, "offset": [0.1] * joints, "clip": [[-1, 1]] * joints}
    common = {"step_dt": 0.02, "joint_ids_map": [1, 0], "actions": {"JointPositionAction": action}}
    stacked = {**terms, "lean": {"scale": [0.5], "history_length": 2}}
    for observations in (stacked, {"obs": {"use_gym_history": True, "scale_first": True, **terms}}):
        yield yaml.safe_dump({**common, "observations": observations}, sort_keys=False).encode()


def edited(document, choices):
    """`document` with one value replaced, dropped or copied from elsewhere, as by hand."""
    places, pending = [], [document]
    while pending:
        if isinstance(container := pending.pop(), dict | list):
            keys = list(container) if isinstance(container, dict) else range(len(container))[:2]
            places += [(container, key) for key in keys]
            pending += [container[key] for key in keys]
    (container, key), (other, other_key) = choices.choice(places), choices.choice(places)
    if choices.random() < 0.15:
        del container[key]
    else:
        value = other[other_key] if choices.random() < 0.4 else choices.choice(ODD_VALUES)
        container[key] = json.loads(json.dumps(value))
    return document


def mutator(parse, write, skipped=0):
    """Mostly edit the parsed document, since few changed bytes get past the parser."""

    def mutate(data, max_size, seed):
        if seed % 4:
            with contextlib.suppress(Exception):
                document = edited(parse(data[skipped:]), random.Random(seed))
                return (data[:skipped] + write(document).encode())[:max_size]
        return atheris.Mutate(data, max_size)

    return mutate


TARGETS = {
    "sidecar": (check_sidecar, sidecar_seeds, mutator(json.loads, json.dumps, skipped=1)),
    "trace": (check_trace, trace_seeds, mutator(json.loads, json.dumps)),
    "deploy": (
        check_deploy,
        deploy_seeds,
        mutator(yaml.safe_load, lambda document: yaml.safe_dump(document, sort_keys=False)),
    ),
}


def main(target, seconds="60"):
    check, seeds, mutate = TARGETS[target]
    warnings.simplefilter("ignore", UserWarning)
    (FOLDER / "corpus").mkdir()
    for number, seed in enumerate(list(seeds())):
        check(seed)  # a seed that is refused would leave the rest of the code unvisited
        (FOLDER / "corpus" / str(number)).write_bytes(seed)

    def read_or_refuse(data):
        with contextlib.suppress(bridge.BridgeError):
            check(data)

    options = [f"-max_total_time={seconds}", "-timeout=30", f"-artifact_prefix={FOLDER}/"]
    arguments = [sys.argv[0], str(FOLDER / "corpus"), "-max_len=16384", *options]
    atheris.Setup(arguments, read_or_refuse, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
