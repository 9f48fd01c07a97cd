import numpy as np

from bridge.normalizers import normalizers_inside
from tests.support.corpus import Case


def test_the_statistics_of_a_graphs_own_normaliser_are_found():
    policy = Case("rslrl-mlp").load()
    nodes = {node.op_type: node for node in policy.model.proto.graph.node}
    mean, std = (policy.model.constant(nodes[op].input[1]).ravel() for op in ("Sub", "Div"))
    found = normalizers_inside(policy.model, policy.spec)["obs"]
    np.testing.assert_allclose([found.mean, found.std], [mean, std], rtol=1e-6)


def test_a_plain_network_has_none():
    policy = Case("sb3-ppo-box").load()
    assert normalizers_inside(policy.model, policy.spec) == {}
