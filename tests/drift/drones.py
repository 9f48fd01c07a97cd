"""A crowd of drones that fly to goals, with faults planted in the loop.

The pilot acts on what the game gives it, so a fault changes how the drones fly too.
"""

import numpy as np
import onnx

from bridge.spec import (
    Action,
    Box,
    Discrete,
    Observation,
    ObservationInput,
    Output,
    Part,
    Spec,
)
from bridge.spec.sidecar import sidecar_path, write_sidecar
from bridge.traces import Trace

OBSERVATIONS = {
    "position": Box((3,), labels=("east", "north", "<up>")),
    "velocity": Box((3,)),
    "goal": Box((3,), -4, 4),
    "turret": Box((2,)),  # its angle and its spin
    "near": Discrete(2),
}
ACTIONS = {"thrust": Box((3,), -1, 1), "turn": Discrete(3), "brake": Discrete(2)}
_AGENTS, _EPISODE, _TICK = 4, 60, 0.05


def save_policy(path, observations=OBSERVATIONS, statistics=None):
    """A model with these spaces. `drift` never runs it."""
    width = sum(space.size for space in observations.values())
    weights = onnx.numpy_helper.from_array(np.ones((width, 8), np.float32), "w")
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])
        for name, size in (("x", width), ("y", 8))
    )
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([node], "pilot", [x], [y], [weights])
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    spec = Spec(
        observations=tuple(
            Observation(name, space, (statistics or {}).get(name))
            for name, space in observations.items()
        ),
        inputs=(ObservationInput("x", tuple(map(Part, observations))),),
        outputs=(Output("y", 8),),
        actions=(
            Action("thrust", ACTIONS["thrust"], "y", (0, 1, 2), ("clip",)),
            Action("turn", ACTIONS["turn"], "y", (3, 4, 5), ("argmax",)),
            Action("brake", ACTIONS["brake"], "y", (6, 7), ("argmax",)),
        ),
        decision_period=4,
    )
    write_sidecar(sidecar_path(path), spec)
    return path


def fly(
    steps=1000,
    seed=0,
    *,
    observe=None,
    apply=None,
    ticks=4,
    noise=0.1,
    gain=1.0,
    home=0.0,
    mass=1.0,
):
    """A trace. `observe` and `apply` change the 12 observed numbers and the 5 actions, by rows."""
    random, rows = np.random.default_rng(seed), []
    for step in range(steps // _AGENTS):
        if step % _EPISODE == 0:
            position = np.array([0.0, 0.0, 2.0]) + home + random.normal(0, 0.05, (_AGENTS, 3))
            velocity, goal = np.zeros((_AGENTS, 3)), random.uniform(-3, 3, (_AGENTS, 3))
            angle, spin = random.normal(0, 0.3, (2, _AGENTS))
        near = np.linalg.norm(goal - position, axis=1) < 0.25
        seen = np.column_stack([position, velocity, goal, angle, spin, near]).astype(np.float32)
        seen = observe(seen) if observe else seen
        wish = gain * (seen[:, 6:9] - seen[:, :3]) / 2 - seen[:, 3:6] / 2
        thrust = np.clip(wish + random.normal(0, noise, wish.shape), -1, 1)
        aim = -seen[:, 9] - seen[:, 10] + random.normal(0, 0.2 + noise, _AGENTS)
        action = np.column_stack(
            [thrust, np.digitize(aim, [-0.2, 0.2]), random.random(_AGENTS) < 0.3]
        )
        rows.append((seen, action, np.full(_AGENTS, step % _EPISODE == 0)))
        done = apply(action.copy()) if apply else action
        for _ in range(ticks):
            drag = 0.2 + 1.5 * done[:, 4:]
            velocity = velocity + _TICK * ([2, 1.5, 1] * done[:, :3] / mass - drag * velocity)
            spin = spin + _TICK * (done[:, 3] - 1 - 0.5 * spin - np.sin(angle))
            position, angle = position + _TICK * velocity, angle + _TICK * spin
    seen, actions, reset = map(np.concatenate, zip(*rows, strict=True))
    return Trace(
        dict(zip(OBSERVATIONS, np.split(seen, [3, 6, 9, 11], axis=1), strict=True)),
        dict(zip(ACTIONS, np.split(actions, [3, 4], axis=1), strict=True)),
        reset=reset,
        agent=np.arange(len(seen)) % _AGENTS,
    )


def changed(columns, factor=1.0, offset=0.0):
    def change(rows):
        rows[:, columns] = rows[:, columns] * factor + offset
        return rows

    return change


def moved(places, sources):
    def move(rows):
        rows[:, places] = rows[:, sources]
        return rows

    return move
