"""A model's columns, dealt out to its actions in another order."""

import itertools

import pytest

from bridge.loading import open_policy
from bridge.parity.reordering import order_of, reorder
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Action, Box, Columns, NamedSpaces, Normal
from tests.support import made_up
from tests.support.corpus import Case


@pytest.mark.parametrize(
    "name", ["godot-rllib-mixed", "godot-sb3-mixed-binary", "godot-cleanrl-all-binary"]
)
def test_reordering_gives_what_the_reader_gives_for_that_order(name):
    policy = Case(name).load()
    leaves = policy.spec.action_spaces.leaves
    assert len(leaves) > 1
    for order in itertools.permutations(order_of(policy.spec)):
        spaces = NamedSpaces({key: leaves[key] for key in order})
        read = open_policy(policy.model.path, LoadArguments(spaces))
        assert reorder(policy.spec, order).actions == read.spec.actions


def test_the_order_is_the_outputs_where_the_game_lists_its_actions_otherwise():
    spec = Case("rllib-lstm-dict").load().spec
    assert list(spec.action_spaces.leaves) == ["steer", "jump"]
    assert order_of(spec) == ("jump", "steer")  # RLlib sorts a Dict's keys
    assert set(reorder(spec, order_of(spec)).actions) == set(spec.actions)


@pytest.mark.parametrize(
    ("width", "before", "after"),
    [
        (6, [(0, 1), (), (4,), ()], [(2, 3), (), (0,), ()]),
        (4, [(0, 1), (), (2,), ()], [(1, 2), (), (0,), ()]),
        (6, [(0, 1), (3, 4), (2,), (5,)], [(1, 2), (4, 5), (0,), (3,)]),
    ],
    ids=["an unread spread after each mean", "an unread value last", "all means, then all spreads"],
)
def test_two_boxes_swapped_in_a_layout_that_only_a_sidecar_gives(width, before, after):
    def box(name, means, spreads):
        sampling = Normal(Columns("y", spreads)) if spreads else None
        return Action(name, Box((len(means),)), "y", means, sampling=sampling)

    actions = box("move", *before[:2]), box("turn", *before[2:])
    swapped = reorder(made_up.plain_spec(1, width).replace(actions=actions), ("turn", "move"))
    assert swapped.actions == (box("turn", *after[2:]), box("move", *after[:2]))
