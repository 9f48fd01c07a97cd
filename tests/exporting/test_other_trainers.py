"""RLlib, skrl and TorchRL, against what each sends to a real environment."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import bridge
from tests.support.training import UNEVEN_BOX, VECTOR, Toy, require_trainer

pytestmark = pytest.mark.slow

MIXED = spaces.Dict([("speed", VECTOR), ("gear", spaces.Discrete(3))])
CONTROLS = spaces.Dict([("steer", UNEVEN_BOX), ("jump", spaces.Discrete(3))])


def shake(module):
    """Fresh weights give every observation almost the same action."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.5)


def recorded(path, observation_space, action_space):
    return bridge.RecordTrace(Toy(observation_space, action_space), path)


@pytest.mark.parametrize(
    ("name", "observations", "actions", "network", "connectors"),
    [
        ("PPO", VECTOR, UNEVEN_BOX, {}, ["MeanStdFilter"]),
        ("PPO", MIXED, CONTROLS, {"use_lstm": True, "lstm_cell_size": 6}, ["FlattenObservations"]),
        ("DQN", VECTOR, spaces.Discrete(4), {}, []),
    ],
)
def test_an_rllib_algorithm(exported, tmp_path, name, observations, actions, network, connectors):
    kinds = require_trainer("ray.rllib.connectors.env_to_module")
    algorithms = require_trainer(f"ray.rllib.algorithms.{name.lower()}")
    runners = require_trainer("ray.rllib.env.single_agent_env_runner")
    game = recorded(tmp_path / "trace.npz", observations, actions)
    gymnasium.register(f"{tmp_path.name}-v0", lambda **_: game, disable_env_checker=True)
    config = (
        getattr(algorithms, f"{name}Config")()
        .environment(f"{tmp_path.name}-v0", disable_env_checking=True)
        .env_runners(
            num_env_runners=0,
            env_to_module_connector=lambda *_, **__: [getattr(kinds, c)() for c in connectors],
        )
        .rl_module(model_config={"fcnet_hiddens": [8], **network})
    )
    # Building the Algorithm would start a Ray cluster. Its env runner is all that acts.
    algorithm = object.__new__(getattr(algorithms, name))
    runner = runners.SingleAgentEnvRunner(config=config)
    algorithm.config, algorithm.env_runner_group = config, SimpleNamespace(local_env_runner=runner)
    shake(algorithm.env_runner.module)
    for connector in algorithm.env_runner._env_to_module.connectors:
        if isinstance(connector, kinds.MeanStdFilter):
            connector._init_new_filters()
            for row in np.random.default_rng(0).normal(1, 3, (50, 5)):
                connector._filters[None](row)
            connector._update_stats = False
    algorithm.env_runner.sample(num_timesteps=40, explore=False)
    game.close()
    bridge.assert_parity(exported(algorithm), tmp_path / "trace.npz")
    if not connectors:
        bridge.assert_parity(exported(algorithm.env_runner.module), tmp_path / "trace.npz")


def test_rllibs_sac_is_squashed_as_in_training(exported):
    config = require_trainer("ray.rllib.algorithms.sac").SACConfig()
    spec = config.get_default_rl_module_spec()
    spec.observation_space, spec.action_space = VECTOR, UNEVEN_BOX
    spec.model_config = config.model_config
    module, obs = spec.build(), VECTOR.sample()
    mean = module.forward_inference({"obs": torch.tensor(obs)[None]})["action_dist_inputs"][0, :3]
    unit = (np.tanh(mean.detach().numpy()) + 1) / 2
    expected = UNEVEN_BOX.low + unit * (UNEVEN_BOX.high - UNEVEN_BOX.low)
    np.testing.assert_allclose(exported(module).act({"obs": obs})["action"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("observations", "actions", "kind", "settings"),
    [
        (VECTOR, UNEVEN_BOX, "gaussian", {}),
        (MIXED, UNEVEN_BOX, "gaussian", {"clip_mean_actions": True}),
        (VECTOR, spaces.MultiDiscrete([3, 2]), "multicategorical", {}),
    ],
)
def test_an_skrl_agent(exported, observations, actions, kind, settings):
    models = require_trainer("skrl.utils.model_instantiators.torch")
    scalers = require_trainer("skrl.resources.preprocessors.torch")
    tools = require_trainer("skrl.utils.spaces.torch")
    shared = {"observation_space": observations, "action_space": actions, "device": "cpu"}
    joined = 'concatenate([OBSERVATIONS["speed"], OBSERVATIONS["gear"]])'
    source = joined if observations is MIXED else "OBSERVATIONS"
    layers = [{"name": "net", "input": source, "layers": [8], "activations": "elu"}]
    policy = getattr(models, f"{kind}_model")(
        **shared, network=layers, output="ACTIONS", **settings
    )
    value = models.deterministic_model(**shared, network=layers, output="ONE")
    for role, model in {"policy": policy, "value": value}.items():
        model.init_state_dict(role=role)
    shake(policy)
    scaling = {
        "observation_preprocessor": scalers.RunningStandardScaler,
        "observation_preprocessor_kwargs": {"size": observations, "device": "cpu"},
    }
    agent = require_trainer("skrl.agents.torch.ppo").PPO(
        models={"policy": policy, "value": value}, cfg=scaling, **shared
    )
    scaler = agent._observation_preprocessor
    scaler(3 * torch.randn(50, len(scaler.running_mean)) + 1, train=True)
    exported_policy = exported(agent)
    for _ in range(10):
        obs = observations.sample()
        row = tools.flatten_tensorized_space(tools.tensorize_space(observations, obs, device="cpu"))
        with torch.no_grad():
            outputs = agent.act(row.float(), None, timestep=0, timesteps=1)[1]
        if kind == "gaussian":
            expected = outputs["mean_actions"][0]
        else:
            expected = [logits.argmax() for logits in outputs["net_output"][0].split([3, 2])]
        given = obs if isinstance(obs, dict) else {"obs": obs}
        np.testing.assert_allclose(exported_policy.act(given)["action"], expected, atol=1e-5)


@pytest.mark.parametrize("cell", ["LSTMModule", "GRUModule"])
def test_a_recurrent_torchrl_actor(exported, cell):
    modules, envs = require_trainer("torchrl.modules"), require_trainer("torchrl.envs")
    from tensordict.nn import TensorDictModule, TensorDictSequential

    memory = getattr(modules, cell)(
        input_size=4, hidden_size=6, num_layers=2, in_key="observation", out_key="embedding"
    )
    env = envs.TransformedEnv(envs.GymEnv("CartPole-v1"), envs.InitTracker())
    env.append_transform(memory.make_tensordict_primer())
    actor = TensorDictSequential(
        memory,
        TensorDictModule(torch.nn.Linear(6, 2), ["embedding"], ["action_value"]),
        modules.QValueModule(spec=env.action_spec),
    )
    shake(actor)
    with torch.no_grad():
        rollout = env.rollout(60, actor, break_when_any_done=False)
    policy = exported(
        actor, observation_space=spaces.Box(-5, 5, (4,)), action_space=spaces.Discrete(2)
    )
    state = None
    for step in rollout:
        state = None if step["is_init"] else state
        answer = policy.step({"observation": step["observation"][None].numpy()}, state=state)
        state = answer.state
        assert answer.actions["action"] == step["action"].argmax().item()
        own = [step["next", key].ravel() for key in memory.in_keys if "state" in key]
        np.testing.assert_allclose(state[0], np.concatenate(own), atol=1e-5)
