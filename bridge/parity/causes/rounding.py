"""rounding: the trace holds too few digits to match within the tolerance."""

import math
from collections.abc import Iterator

from bridge.parity.precision import describe_precision
from bridge.parity.search import CauseSearch, Finding


def too_few_digits(search: CauseSearch) -> Iterator[Finding]:
    comparison, rounding = search.comparison, search.rounding
    could_explain = rounding and rounding.explains_differences
    if not (comparison and could_explain and search.reproduces(search.trace)):
        return
    advice = "Record the numbers in full, as float32 or with 9 significant digits."
    if comparison.max_error and not any(action.space.branches for action in search.differing):
        unit = 10.0 ** math.floor(math.log10(comparison.max_error))
        atol = math.ceil(comparison.max_error / unit) * unit
        advice += f" Or accept this precision with --atol {atol:.1g}."
    explanation = (
        f"The trace's {describe_precision(search.spec, search.trace)}. That is enough to make "
        "every difference, so the trace shows no fault in the policy."
    )
    yield Finding("rounding", explanation, advice)
