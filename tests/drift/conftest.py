import pytest

import bridge
from tests.drift.drones import fly, save_policy


@pytest.fixture(scope="session")
def drone_model(tmp_path_factory):
    return save_policy(tmp_path_factory.mktemp("drift") / "drone.onnx")


@pytest.fixture(scope="session")
def drone(drone_model):
    return bridge.load(drone_model)


@pytest.fixture(scope="session")
def healthy():
    return fly(2400, seed=100, noise=0.4)
