"""The graph and the Spec of an skrl agent."""

import copy
import sys
from functools import partial
from typing import Any

import torch
from gymnasium import spaces as gym
from torch import Tensor, nn

from bridge.errors import BridgeError
from bridge.exporting.adapters import Adapted, Adapter
from bridge.exporting.options import Options
from bridge.exporting.torch_graphs import Draft, frozen_copy

_CLIPS = ("_g_clip_mean_actions", "_mg_clip_mean_actions", "_d_clip_actions")
_GIVES_LOGITS = ("_c_unnormalized_log_prob", "_mc_unnormalized_log_prob")
_SAMPLED = "A choice is the likeliest one. skrl draws it even in evaluation: for that, give a seed."


class _Network(Adapter):
    def __init__(self, agent: Any, role: str) -> None:
        policy = getattr(agent, role)
        super().__init__(policy.observation_space)
        self.policy, self.role = policy, role
        scaler = agent._observation_preprocessor
        self.scaler = scaler if isinstance(scaler, nn.Module) else nn.Identity()

    def forward(self, *arguments: Any) -> Tensor:
        observed = self.sorted_observations(arguments).values()
        flat = torch.cat([value.float().reshape(value.shape[0], -1) for value in observed], dim=1)
        inputs = {"observations": self.scaler(flat), "states": None}
        scores: Tensor = self.policy.compute(inputs, self.role)[0]
        gives_logits = all(getattr(self.policy, flag, True) for flag in _GIVES_LOGITS)
        return scores if gives_logits else scores.clamp(min=1e-30).log()


def draft_skrl(agent: Any, options: Options) -> Draft:
    options.refuse("box_rule", kind="an skrl agent")
    role = "policy" if hasattr(agent, "policy") else "q_network"
    policy = getattr(agent, role, None)
    if not hasattr(agent, "_observation_preprocessor") or not isinstance(policy, nn.Module):
        raise _unsupported("an agent of skrl 2 with a policy or a Q-network")
    if policy.get_specification().get("rnn"):  # type: ignore[operator]
        raise _unsupported("an skrl agent without memory")
    own = _without_exploration(agent, role)
    space = getattr(own, role).action_space
    is_box = isinstance(space, gym.Box)
    return Adapted(
        f"skrl {type(agent).__name__}",
        _Network(own, role),
        space,
        partial(_play, own, role),
        "means-logits",
        "clip" if any(getattr(policy, flag, False) for flag in _CLIPS) else "none",
        assumptions=() if is_box or role == "q_network" else (_SAMPLED,),
    ).draft(options)


def _without_exploration(agent: Any, role: str) -> Any:
    """A copy that acts as in evaluation, on the CPU."""
    own = copy.copy(agent)
    own.cfg, own.training, own._exploration_noise = copy.copy(agent.cfg), False, None
    own.cfg.exploration_scheduler = None
    setattr(own, role, frozen_copy(getattr(agent, role)))
    if isinstance(agent._observation_preprocessor, nn.Module):
        own._observation_preprocessor = frozen_copy(agent._observation_preprocessor)
    return own


def _play(agent: Any, role: str, observations: list[Any]) -> list[Any]:
    tools, policy = sys.modules["skrl.utils.spaces.torch"], getattr(agent, role)
    rows = [
        tools.flatten_tensorized_space(
            tools.tensorize_space(policy.observation_space, observation, device="cpu")
        )
        for observation in observations
    ]
    with torch.no_grad():
        actions, outputs = agent.act(
            torch.cat(rows).float(), None, timestep=sys.maxsize, timesteps=sys.maxsize
        )
    if "net_output" not in outputs:
        return list(outputs.get("mean_actions", actions).numpy())
    space = policy.action_space
    branches = [int(space.n)] if isinstance(space, gym.Discrete) else space.nvec.tolist()
    blocks = outputs["net_output"].split(branches, dim=1)
    return list(torch.stack([block.argmax(dim=1) for block in blocks], dim=1).numpy())


def _unsupported(expected: str) -> BridgeError:
    return BridgeError(
        f"model: expected {expected}. Wrap its preprocessor and its network in a torch module, and "
        "give that to `bridge.export`, with state_size for any memory."
    )
