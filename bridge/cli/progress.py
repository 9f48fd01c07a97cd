"""Progress bars on stderr, for commands whose work has stages."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.parity.replay import StartStage


@contextlib.contextmanager
def progress_bars(*, even_if_piped: bool = False) -> Iterator["StartStage"]:
    """A terminal shows the current stage. With `even_if_piped`, a log gets each bar at the end."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    is_live = console.is_terminal
    bars = Progress(console=console, transient=is_live, disable=not (is_live or even_if_piped))

    def start_stage(words: str, total: int | None) -> Callable[[int], None]:
        for earlier in bars.task_ids if is_live else ():
            bars.update(earlier, visible=False)
        task = bars.add_task(words, total=total, visible=is_live or total is not None)
        return lambda done: bars.advance(task, done)

    with contextlib.nullcontext() if bars.disable else bars:
        yield start_stage
