"""normalization: known statistics that were left out, or applied twice."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace as changed

from bridge.errors import BridgeError, listing
from bridge.local_policy import LocalPolicy
from bridge.models import OnnxModel
from bridge.normalizers import Normalizers, normalizer, normalizers_inside, without_normalizers
from bridge.parity.fitting import flat
from bridge.parity.rewiring import fix_without, try_rewiring
from bridge.parity.search import CauseSearch, Finding
from bridge.spec import Normalize, Part, Scale

ADVICE = (
    "Normalise exactly once, with the statistics frozen at the end of training. Send raw "
    "observations, and let the model hold the statistics: `policy-bridge export CHECKPOINT "
    "--vec-normalize FILE` folds them in."
)
# The defaults of Stable-Baselines3 and of ML-Agents.
USUAL_CLIPS = (None, 10.0, 5.0)
_LEAST_DIFFERING = 0.1


def missing_or_twice(search: CauseSearch) -> Iterator[Finding]:
    if fix := fix_without(search, Normalize, search.trace.observations):
        explanation = "The trace is reproduced without the sidecar's normalize step."
        yield Finding("normalization", explanation, ADVICE, fix)
    for origin, normalizers in _statistics(search):
        alone = [{name: step} for name, step in normalizers.items() if len(normalizers) > 1]
        for chosen in (normalizers, *alone):
            yield from _once_more(search, chosen, origin)
            yield from _undone(search, chosen, origin)
    yield from _without_the_graphs_own(search)


def blanked(search: CauseSearch) -> Iterator[Finding]:
    """A normaliser that still holds its initial values. Tried once fitting true ones has failed."""
    model = search.policy.model if isinstance(search.policy, LocalPolicy) else None
    own = normalizers_inside(model, search.spec).values()
    blank = [step for step in own if not np.any(step.mean) and np.allclose(step.std, 1, 0.02)]
    # A blank normaliser changes many steps, so it cannot explain rare differences.
    if not (blank and search.differs.mean() > _LEAST_DIFFERING):
        return
    explanation = (
        "The policy's normaliser is blank: it holds a mean of 0 and a spread of 1 for every "
        "number, as before training. The true statistics could not be fitted to this trace."
    )
    yield Finding("normalization", explanation, ADVICE)


def _statistics(search: CauseSearch) -> Iterator[tuple[str, Normalizers]]:
    yield from search.normalizers.items()
    own = {}
    for name, column in search.trace.observations.items():
        if column.dtype.kind == "f":
            values = flat(column).astype(float)
            own[name] = normalizer(values.mean(axis=0), np.sqrt(values.var(axis=0) + 1e-8))
    if own:
        yield "the trace's own mean and spread", own


def _once_more(search: CauseSearch, normalizers: Normalizers, origin: str) -> Iterator[Finding]:
    explanation = (
        f"The trace is reproduced if {listing(normalizers)} is first normalised by {origin}: "
        "the policy lacks that step, or the trace's side took it twice."
    )
    for clip in dict.fromkeys([*(step.clip for step in normalizers.values()), *USUAL_CLIPS]):
        rewiring = {n: (Part(n, (changed(step, clip=clip),)),) for n, step in normalizers.items()}
        yield from try_rewiring(search, rewiring, "normalization", explanation, ADVICE)


def _undone(search: CauseSearch, normalizers: Normalizers, origin: str) -> Iterator[Finding]:
    explanation = (
        f"The trace is reproduced if normalising {listing(normalizers)} by {origin} is first "
        "undone: it was recorded already normalised, or the trace's side never normalised it."
    )
    rewiring = {n: (Part(n, (Scale(step.std, step.mean),)),) for n, step in normalizers.items()}
    yield from try_rewiring(search, rewiring, "normalization", explanation, ADVICE)


def _without_the_graphs_own(search: CauseSearch) -> Iterator[Finding]:
    """A normaliser's clip cannot be undone from outside, so try a graph that lacks it."""
    policy = search.policy
    if not (isinstance(policy, LocalPolicy) and isinstance(policy.model, OnnxModel)):
        return
    try:
        model = without_normalizers(policy.model, policy.spec)
        holds = model and search.reproduces(search.trace, LocalPolicy(model, policy.spec))
    except BridgeError:
        return
    if holds:
        explanation = "The trace is reproduced without the normaliser that is inside the model."
        yield Finding("normalization", explanation, ADVICE)
