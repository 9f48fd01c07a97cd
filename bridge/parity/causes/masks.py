"""Masks that only one side used. They are reported as clues, not as a cause."""

from dataclasses import replace

from bridge.errors import listing
from bridge.parity.search import CauseSearch


def leave_clues(search: CauseSearch) -> None:
    trace = search.trace
    if trace.masks and search.reproduces(replace(trace, masks={})):
        search.clues.append(
            "The trace is reproduced without its masks, so its side ignored those of "
            f"{listing(trace.masks)}. If training did too, leave them out of the trace."
        )
    elif names := unrecorded(search):
        search.clues.append(
            f"The model takes a mask for {listing(names)}, but the trace has none. "
            "If masks were used, record each as `mask/<name>`."
        )


def unrecorded(search: CauseSearch) -> list[str]:
    """The actions that differ, if a mask that the trace lacks could be why for every one."""
    lacking = set(search.spec.graph_masked) - set(search.trace.masks)
    names = [action.name for action in search.differing]
    return names if lacking.issuperset(names) else []
