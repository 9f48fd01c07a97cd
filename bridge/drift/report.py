"""A diagnosis as one HTML page."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from bridge.arrays import Array
from bridge.drift.diagnosis import Diagnosis
from bridge.drift.findings import listed
from bridge.drift.images import sample
from bridge.drift.motion import Motion
from bridge.drift.relations import Relations
from bridge.drift.search import FaultSearch
from bridge.drift.wording import describe
from bridge.parity import plots
from bridge.parity.page import banner, figure, notice, table, tag, write_page

_MOST_NUMBERS = 8
_STEPS_PLOTTED = 300
_POINTS = 1000


def write_report(path: Path, title: str, diagnosis: Diagnosis) -> None:
    write_page(path, f"Drift: {title}", _sections(diagnosis))


def _sections(diagnosis: Diagnosis) -> Iterator[Element]:
    yield banner(diagnosis.headline, diagnosis.reasons, ok=diagnosis.ok)
    yield from map(notice, diagnosis.notes)
    if diagnosis.judgement.search:
        yield from _motion(diagnosis, diagnosis.judgement.search)
    yield from _values(diagnosis)
    yield from _images(diagnosis)


def _motion(diagnosis: Diagnosis, search: FaultSearch) -> Iterator[Element]:
    dynamics, game, best = search.dynamics, search.motion, diagnosis.judgement.proven
    views = {"reference": dynamics.reference, "game": game}
    if best:
        views["game, with the fault undone"] = best.fault.undo(game)
    yield tag("h2", "How the game moves")
    yield tag(
        "p",
        "Each point is a step: a number's change, against what the reference's rule predicts. "
        "A healthy game lies along the line as closely as the reference does.",
    )
    relations, excess = dynamics.relations, search.misfit.relations
    worst: dict[int, int] = {}
    for relation in np.argsort(best.after.relations - excess if best else -excess).tolist():
        worst.setdefault(int(relations.targets[relation]), relation)
    for number, relation in list(worst.items())[: _MOST_NUMBERS // 2]:
        drawing = plots.new_figure(10, 2.6)
        panels = drawing.subplots(1, len(views))
        for axes, (words, motion) in zip(panels, views.items(), strict=True):
            predicted, actual = _predicted_and_actual(relations, motion, relation)
            colour = plots.EXPECTED_COLOUR if words == "reference" else plots.ACTUAL_COLOUR
            axes.scatter(predicted, actual, s=6, color=colour, alpha=0.5, linewidths=0)
            axes.axline((0, 0), slope=1, color="#bbbbbb", linewidth=0.8, zorder=0)
            axes.set(title=words, xlabel="predicted", ylabel="actual")
        drawing.tight_layout()
        caption = f"The change of {search.numbering.numbers[number]}"
        yield figure(caption, plots.data_uri(drawing), "Predicted and actual changes")
    if not diagnosis.ok and (trials := diagnosis.judgement.trials[:_MOST_NUMBERS]):
        yield tag("h2", "What was undone, and how much that restored")
        findings = [(describe(trial.fault, search.numbering), trial.merit) for trial in trials]
        rows = ([f.cause, listed(f.entries or ["all"]), f"{merit:.1f}"] for f, merit in findings)
        yield table(["cause", "numbers", "evidence (1 or more counts)"], rows)


def _predicted_and_actual(relations: Relations, motion: Motion, relation: int) -> Array:
    """In the number's own unit."""
    which = np.array([relation])
    features = relations.features.of(motion.sample(_POINTS))
    unit = relations.changes(relations.features.spreads, which)
    changes = [relations.predict(features, which), relations.changes(features, which)]
    in_units: Array = np.concatenate(changes) * unit
    return in_units


def _values(diagnosis: Diagnosis) -> Iterator[Element]:
    game = diagnosis.game
    numbers = game.numbering.numbers
    blamed = set(diagnosis.finding.entries if diagnosis.finding else ())
    rows = [row for row, entry in enumerate(numbers) if entry in blamed]
    rows = rows or [*game.outside.nonzero()[0].tolist(), *range(len(numbers))]
    if rows:
        yield tag("h2", "Values")
        legend: list[Element | str] = (
            [tag("b", "Reference", css="expected"), " and "] if diagnosis.reference else []
        )
        yield tag("p", *legend, tag("b", "game", css="actual"), ", over their first steps.")
    for row in list(dict.fromkeys(rows))[:_MOST_NUMBERS]:
        drawing = plots.new_figure(10, 1.7)
        axes = drawing.subplots()
        if diagnosis.reference:
            axes.plot(diagnosis.reference.values[:_STEPS_PLOTTED, row], color=plots.EXPECTED_COLOUR)
        axes.plot(game.values[:_STEPS_PLOTTED, row], color=plots.ACTUAL_COLOUR)
        drawing.tight_layout()
        yield figure(str(numbers[row]), plots.data_uri(drawing), "Its values, step by step")


def _images(diagnosis: Diagnosis) -> Iterator[Element]:
    for name, space in diagnosis.game.numbering.images.items():
        pictures = []
        for words, playthrough in (("reference", diagnosis.reference), ("game", diagnosis.game)):
            if playthrough:
                frame = sample(playthrough.images[name][:1], space.shape)[0]
                source = plots.picture(frame)
                pictures.append(figure(words, source, "The first frame, as the policy sees it"))
        yield tag("h2", name)
        yield tag("div", *pictures, css="pictures")
