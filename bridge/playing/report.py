"""What `play` found, for people and for programs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bridge.drift import Diagnosis
from bridge.playing.order_finding import Standings
from bridge.playing.scores import Score


@dataclass
class PlayReport:
    """The scores of one or more models in a game.

    Attributes:
        unit: What a score counts, such as "per episode".
        is_episodic: Whether each agent played one episode.
        sidecar: Where a search for the order left its winner.
        notes: What else the user should know, in sentences.
    """

    unit: str
    is_episodic: bool
    agents: int
    ticks: int
    period: int
    models: dict[str, Score]
    random: Score
    neutral: Score
    min_score: float | None = None
    standings: Standings | None = None
    sidecar: Path | None = None
    trace: Path | None = None
    drift: Diagnosis | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        is_healthy = self.drift is None or self.drift.ok
        return is_healthy and not any(map(self._shortcoming, self.models.values()))

    @property
    def best(self) -> str | None:
        """The model that clearly beats every other one, if one does."""
        name, *others = sorted(self.models, key=lambda name: -self.models[name].mean)
        return name if all(self.models[name].beats(self.models[o]) for o in others) else None

    @property
    def summary(self) -> str:
        if self.is_episodic:
            return f"{self.agents} episodes of at most {self.ticks:,} steps"
        agents = "1 agent" if self.agents == 1 else f"{self.agents} agents"
        return f"{agents} for {self.ticks:,} ticks, deciding every {self.period}"

    @property
    def table(self) -> list[tuple[str, str]]:
        rows = [*self.models.items(), ("random play", self.random), ("neutral play", self.neutral)]
        return [(name, str(score)) for name, score in rows]

    @property
    def verdicts(self) -> list[str]:
        lines = [
            f"{name} {self._shortcoming(score) or 'clearly beats random play'}."
            for name, score in self.models.items()
        ]
        if len(self.models) > 1:
            best = self.best
            lines.append(
                f"{best} is clearly the best." if best else "No model is clearly the best."
            )
        return [*lines, *self.notes, *(self.drift.lines if self.drift else ())]

    def to_document(self) -> dict[str, Any]:
        first = next(iter(self.models.values()))
        document: dict[str, Any] = {
            "ok": self.ok,
            **_numbers(first),
            "random": self.random.mean,
            "random_margin": self.random.margin,
            "neutral": self.neutral.mean,
            "neutral_margin": self.neutral.margin,
            "unit": self.unit,
            "agents": self.agents,
            "ticks": self.ticks,
            "decision_period": self.period,
            "models": [
                {"model": name, "ok": not self._shortcoming(score), **_numbers(score)}
                for name, score in self.models.items()
            ],
            "best": self.best,
            "notes": self.notes,
        }
        if self.standings:
            scores, winner = self.standings.scores, self.standings.winner
            document["order"] = next(iter(scores)) if winner else None
            document["orders"] = [{"order": order, **_numbers(s)} for order, s in scores.items()]
            document["sidecar"] = self.sidecar and str(self.sidecar)
        if self.trace:
            document["trace"] = str(self.trace)
        if self.drift:
            document["drift"] = self.drift.to_document()
        return document

    def _shortcoming(self, score: Score) -> str | None:
        if not score.beats(self.random):
            return "does not clearly beat random play"
        if self.min_score is not None and not score.mean >= self.min_score:
            return f"earns less than the {self.min_score:g} of --min-score"
        return None


def _numbers(score: Score) -> dict[str, float]:
    return {"score": score.mean, "margin": score.margin}
