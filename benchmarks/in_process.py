"""`act` and `step` against a bare `session.run`, hand-written glue and SB3's `predict`."""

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
from bridge.spec.examples import example_observation

_RANDOM = np.random.default_rng(0)


def observations(policy: bridge.Policy, agents: int) -> dict[str, Array]:
    return {o.name: example_observation(o, agents, _RANDOM) for o in policy.spec.observations}


def one_agent(policy: bridge.Policy) -> dict[str, Array]:
    return {name: rows[0] for name, rows in observations(policy, 1).items()}


def bare_run(policy: LocalPolicy, agents: int) -> Callable[[], object]:
    """The file's own graph on ready feeds, asked only for the outputs that a caller needs."""
    session = bare_session(policy.model.path)
    feeds = {
        name: _RANDOM.normal(size=binding.shape(agents)).astype(binding.port.dtype)
        for name, binding in policy.runner.network.original.bindings.items()
    }
    wanted = [output.name for output in policy.spec.outputs]
    wanted += [port.output for port in policy.spec.state_inputs if port.output]
    return functools.partial(session.run, wanted, feeds)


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
            "bare": bare_run(policy, 1),
            "by hand": functools.partial(by_hand, obs["obs"]),
            "predict": trainer_predict(obs),
            "step": functools.partial(policy.step, crowd),
            "bare crowd": bare_run(policy, 1024),
        }
    )
    act = times["act"]
    return [
        report("act / bare run", act, times["bare"], must=1.25, aim=1.0),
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
