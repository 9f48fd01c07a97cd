"""How explanations name numbers."""

from collections.abc import Sequence

from bridge.spec import Space
from bridge.spec.labels import labels_of

_MOST_LISTED = 6


def entry_label(space: Space, index: int) -> str:
    """An entry's label if it has one, else its flat index."""
    labels = labels_of(space)
    return labels[index] if index < len(labels) else str(index)


def entry(name: str, space: Space, index: int) -> str:
    """Such as `'obs'[3]` or `'joints'[left_knee]`. A lone number needs only its name."""
    return f"{name!r}[{entry_label(space, index)}]" if space.size > 1 or index else repr(name)


def first_few(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more


def cut_short(items: Sequence[str], most: int) -> str:
    """Such as `a, b, ...`."""
    return ", ".join([*items[:most], "..."] if len(items) > most else items)
