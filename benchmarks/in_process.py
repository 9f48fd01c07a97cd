"""`act` and `step` against a bare and a bound onnxruntime run, hand-written glue and SB3."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import bridge
from benchmarks.harness import (
    bare_session,
    compare,
    large_model,
    load_test_export,
    load_with_forms,
    reference_model,
    report,
)
from bridge.arrays import Array
from bridge.local_policy import LocalPolicy
from bridge.models.sessions import Session, direct_bound_run
from bridge.spec.examples import example_observation

_RANDOM = np.random.default_rng(0)
_KEPT_ALIVE: list[object] = []  # a binding holds bare pointers


def observations(policy: bridge.Policy, agents: int) -> dict[str, Array]:
    return {o.name: example_observation(o, agents, _RANDOM) for o in policy.spec.observations}


def one_agent(policy: bridge.Policy) -> dict[str, Array]:
    return {name: rows[0] for name, rows in observations(policy, 1).items()}


def _bare_call(policy: LocalPolicy, agents: int) -> tuple[Session, list[str], dict[str, Array]]:
    """The file's own graph, only the outputs that a caller needs, and ready feeds."""
    feeds = {
        name: _RANDOM.normal(size=binding.shape(agents)).astype(binding.port.dtype)
        for name, binding in policy.runner.network.original.bindings.items()
    }
    wanted = [output.name for output in policy.spec.outputs]
    wanted += [port.output for port in policy.spec.state_inputs if port.output]
    return bare_session(policy.model.path), wanted, feeds


def bare_run(policy: LocalPolicy, agents: int) -> Callable[[], object]:
    session, wanted, feeds = _bare_call(policy, agents)
    return functools.partial(session.run, wanted, feeds)


def bound_run(policy: LocalPolicy) -> Callable[[], object]:
    """The least that onnxruntime can take: buffers bound as ours are, and nothing copied."""
    session, wanted, feeds = _bare_call(policy, 1)
    binding, results = session.io_binding(), session.run(wanted, feeds)
    for name, array in feeds.items():
        binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    for name, array in zip(wanted, results, strict=True):
        binding.bind_output(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    _KEPT_ALIVE.append((binding, feeds, results))
    return direct_bound_run(session, binding)


def hand_written(model: Path) -> Callable[[Array], dict[str, Array]]:
    """The glue that a careful user would write for the reference model, with no checks at all."""
    session, placeholder = bare_session(model), np.zeros(1, np.float32)

    def act(obs: Array) -> dict[str, Array]:
        feeds = {"obs": np.asarray(obs, np.float32)[None], "state_ins": placeholder}
        means = np.clip(session.run(["output"], feeds)[0][0], -1.0, 1.0)
        return {"jump": means[0:1], "move": means[1:2], "turn": means[2:3]}

    return act


def trainer_predict(obs: dict[str, Array]) -> Callable[[], object]:
    """SB3's own `predict`, on a policy with the reference model's spaces and layers."""
    import torch
    from stable_baselines3.common.policies import MultiInputActorCriticPolicy

    torch.set_num_threads(1)
    box = functools.partial(gymnasium.spaces.Box, -1.0, 1.0)
    seen = gymnasium.spaces.Dict({"obs": box(obs["obs"].shape)})
    policy = MultiInputActorCriticPolicy(seen, box((3,)), lambda _: 0.0)
    return lambda: policy.predict(obs, deterministic=True)


def reference_targets() -> list[bool]:
    model, space = reference_model()
    policy = load_with_forms(model, {"action_space": space})
    obs, crowd, by_hand = one_agent(policy), observations(policy, 1024), hand_written(model)
    times = compare(
        {
            "act": functools.partial(policy.act, obs),
            "lists": functools.partial(policy.act, {"obs": obs["obs"].tolist()}),
            "bare": bare_run(policy, 1),
            "bound": bound_run(policy),
            "by hand": functools.partial(by_hand, obs["obs"]),
            "predict": trainer_predict(obs),
            "step": functools.partial(policy.step, crowd),
            "bare crowd": bare_run(policy, 1024),
        }
    )
    act = times["act"]
    return [
        report("act / bare run", act, times["bare"], must=1.25, aim=1.0),
        report("act / bound run", act, times["bound"]),
        report("act, given a list / bare run", times["lists"], times["bare"], must=1.3),
        report("step, 1,024 / bare run", times["step"], times["bare crowd"], must=1.15, aim=1.0),
        report("act / hand-written", act, times["by hand"], must=1, aim=2, speedup=True),
        report("act / SB3 predict", act, times["predict"], must=10, aim=20, speedup=True),
    ]


def other_policies() -> None:
    large, space = large_model()
    policies = {
        "recurrent (rslrl-lstm)": load_test_export("rslrl-lstm"),
        "image (sb3-ppo-image-hwc)": load_test_export("sb3-ppo-image-hwc"),
        "large (512-1024-1024-1024-32)": load_with_forms(large, {"action_space": space}),
    }
    for name, policy in policies.items():
        act: Any = policy.agent().act if policy.spec.state_size else policy.act
        times = compare(
            {"act": functools.partial(act, one_agent(policy)), "bare": bare_run(policy, 1)}
        )
        report(f"act, {name} / bare run", times["act"], times["bare"])


def fixed_batch() -> bool:
    policy = load_test_export("schola-v13-ppo-hybrid")
    crowd = observations(policy, 256)
    singles = [{name: rows[agent] for name, rows in crowd.items()} for agent in range(256)]
    times = compare(
        {"step": lambda: policy.step(crowd), "calls": lambda: [policy.act(obs) for obs in singles]}
    )
    title = "step, 256 on a fixed-batch Schola model / 256 calls"
    return report(title, times["step"], times["calls"], must=10, speedup=True)


def main() -> int:
    met = [*reference_targets(), fixed_batch()]
    other_policies()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
