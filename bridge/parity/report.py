"""A verdict as a page: plots of the actions, the worst steps and the images."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from bridge.arrays import Array, Shape
from bridge.local_policy import LocalPolicy
from bridge.lowering.evaluation import run_steps
from bridge.normalizers import observation_inputs
from bridge.parity import plots
from bridge.parity.comparison import ActionComparison, Comparison, compare
from bridge.parity.guessing import is_image
from bridge.parity.page import banner, figure, notice, table, tag, write_page
from bridge.parity.tolerance import is_continuous, misses
from bridge.parity.verdict import Verdict
from bridge.parity.wording import cut_short, entry
from bridge.policy import Policy
from bridge.spec import Spec
from bridge.spec.steps import RememberingStep

_MOST_PLOTS = 24
_STEPS_PLOTTED = 300
_WORST_STEPS = 10
_PICTURED_STEPS = 4
_NUMBERS_SHOWN = 6


def write_report(path: Path, title: str, policy: Policy, verdict: Verdict) -> None:
    write_page(path, f"Parity: {title}", _sections(policy, verdict))


def _sections(policy: Policy, verdict: Verdict) -> Iterator[Element]:
    summary = f"{verdict.summary[0].upper()}{verdict.summary[1:]}."
    lines = [summary, verdict.explanation, verdict.finding.advice if verdict.finding else None]
    heading = "Passed" if verdict.ok else f"Failed. Cause: {verdict.cause}"
    yield banner(heading, filter(None, lines), verdict.evidence, ok=verdict.ok)
    yield from map(notice, verdict.warnings)
    comparison, fix = verdict.comparison, verdict.finding and verdict.finding.fix
    views = [("As the network sees it", policy.spec)] if comparison else []
    if fix and isinstance(policy, LocalPolicy):
        views.append(("With the fix", fix))
        if comparison is None:
            yield tag("p", "The trace does not fit as it is, so what follows is with the fix.")
            comparison = compare(LocalPolicy(policy.model, fix), verdict.trace, verdict.atol)
    if comparison:
        yield from _actions(comparison)
        yield from _worst_steps(comparison)
        yield from _images(policy, views, comparison)


def _actions(comparison: Comparison) -> Iterator[Element]:
    yield tag("h2", "Actions")
    yield table(*comparison.table)
    start = max(0, int(comparison.differs.argmax()) - _STEPS_PLOTTED // 6)
    start = max(0, min(start, len(comparison.trace) - _STEPS_PLOTTED))
    numbers = [
        (result, index, wrong & result.differs)
        for result in comparison.actions
        for index, wrong in enumerate(
            misses(result.action, result.expected, result.actual, comparison.atol).T
        )
    ]
    numbers.sort(key=lambda number: not number[2].any())
    yield tag(
        "p",
        tag("b", "Expected", css="expected"),
        " is the trace's action, and ",
        tag("b", "actual", css="actual"),
        " is the policy's. ",
        tag("b", "Red", css="wrong"),
        " marks a difference.",
        f" These are {_MOST_PLOTS} of {len(numbers)} numbers." * (len(numbers) > _MOST_PLOTS),
    )
    for result, index, wrong in numbers[:_MOST_PLOTS]:
        label = entry(result.action.name, result.action.space, index)
        plot = plots.action_plot(
            result.expected[:, index],
            result.actual[:, index],
            wrong,
            slice(start, start + _STEPS_PLOTTED),
            whole=not is_continuous(result.action),
        )
        yield figure(label, plot, "Expected and actual values")


def _worst_steps(comparison: Comparison) -> Iterator[Element]:
    agents = comparison.trace.agent

    def row(step: int, result: ActionComparison) -> list[str]:
        place = f"{step}" if agents is None else f"{step} (agent {agents[step]})"
        values = _numbers(result.expected[step]), _numbers(result.actual[step])
        return [place, result.action.name, *values, f"{result.errors[step]:.3g}"]

    if steps := comparison.worst_steps(_WORST_STEPS):
        yield tag("h2", "Worst steps")
        rows = [row(s, result) for s in steps for result in comparison.actions if result.differs[s]]
        yield table(["step", "action", "expected", "actual", "error"], rows)


def _images(
    policy: Policy, views: list[tuple[str, Spec]], comparison: Comparison
) -> Iterator[Element]:
    trace = comparison.trace
    steps = comparison.worst_steps(_PICTURED_STEPS) or list(range(len(trace))[:_PICTURED_STEPS])
    recorded = {name: column[steps] for name, column in trace.observations.items()}
    shown: dict[str, Array] = {}
    for words, spec in views:
        for name, images in _network_images(policy, spec, recorded):
            if not shown:
                yield tag("h2", "Images")
            if name not in shown or not np.array_equal(shown[name], images):
                shown[name] = images
                span = f"{list(images.shape[1:])}, from {images.min():.3g} to {images.max():.3g}"
                yield tag("p", tag("b", name), f". {words}: {span}.")
                yield tag("div", *map(_picture, images, steps), css="pictures")


def _network_images(
    policy: Policy, spec: Spec, recorded: dict[str, Array]
) -> Iterator[tuple[str, Array]]:
    """Each frame after the Spec's steps, in the shape of the graph's input if it has one."""
    shapes: dict[str, Shape | None] = {}
    if isinstance(policy, LocalPolicy):
        shapes = {port.name: port.row_shape for port in policy.model.inputs}
    spaces = spec.observation_spaces.leaves
    for port in observation_inputs(spec).values():
        for part in port.parts:
            if not (part.observation in spaces and is_image(spaces[part.observation])):
                continue
            shape = spaces[part.observation].array_shape
            steps = takewhile(lambda step: not isinstance(step, RememberingStep), part.steps)
            images = run_steps(recorded[part.observation].reshape(-1, *shape), list(steps))
            taken = shapes.get(port.name) or ()
            if len(taken) == 3 and np.prod(taken) == images[0].size:
                images = images.reshape(-1, *taken)
            elif images.ndim == 2 and images[0].size == np.prod(shape):
                images = images.reshape(-1, *shape)
            if images.ndim in (3, 4):
                yield part.observation, images


def _picture(image: Array, step: int) -> Element:
    return figure(f"step {step}", plots.picture(image), f"The image at step {step}")


def _numbers(values: Array) -> str:
    return cut_short([f"{value:.4g}" for value in values], _NUMBERS_SHOWN)
