"""A mean reward with its uncertainty, and when one is clearly above another."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bridge.arrays import Array

_FEWEST_SAMPLES = 8
_CLEARLY = 0.999


@dataclass(frozen=True, eq=False)
class Score:
    """Independent estimates of what one agent earns."""

    samples: Array

    @classmethod
    def of_rewards(cls, rewards: Array) -> "Score":
        """From `[agents, decisions]`. With few agents, each one's time is cut into samples."""
        stretches = math.ceil(_FEWEST_SAMPLES / len(rewards))
        parts = np.array_split(rewards, stretches, axis=1)
        return cls(np.concatenate([part.sum(axis=1) * stretches for part in parts]))

    def __add__(self, other: "Score") -> "Score":
        return Score(np.concatenate([self.samples, other.samples]))

    @property
    def mean(self) -> float:
        return float(self.samples.mean())

    @property
    def margin(self) -> float:
        """Half the width of the mean's 95% confidence interval."""
        return _student_quantile(0.975, self._freedom) * math.sqrt(self._variance)

    def beats(self, other: "Score") -> bool:
        """Welch's one-sided test, at 99.9%."""
        lead, variance = self.mean - other.mean, self._variance + other._variance
        # Two scores that differ only by rounding are equal.
        if lead <= 1e-6 * max(abs(self.mean), abs(other.mean)):
            return False
        if not variance:
            return True
        freedom = 1 / sum((s._variance / variance) ** 2 / s._freedom for s in (self, other))
        return lead > _student_quantile(_CLEARLY, freedom) * math.sqrt(variance)

    def __str__(self) -> str:
        scale = self.margin or abs(self.mean) / 100 or 1
        digits = min(max(0, 1 - math.floor(math.log10(scale))), 4)
        return f"{self.mean:,.{digits}f} ± {self.margin:,.{digits}f}"

    @property
    def _freedom(self) -> int:
        return len(self.samples) - 1

    @property
    def _variance(self) -> float:
        """Of the mean."""
        return float(self.samples.var(ddof=1)) / len(self.samples)


def _student_quantile(probability: float, freedom: float) -> float:
    """Abramowitz and Stegun's series 26.7.5, good to 0.5% from seven degrees of freedom on."""
    z = NormalDist().inv_cdf(probability)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))
