"""Whether one observed number is behind the errors. That rules out noise and other weights."""

import numpy as np

from bridge.parity.guessing import GuessRunner, float_vectors
from bridge.parity.replay import continuous_columns
from bridge.parity.search import CauseSearch
from bridge.parity.wording import entry
from bridge.traces import Trace

_FEWEST_STEPS = 8
_MOST_STEPS = 64
# One observed number is to blame if its effect leaves less than this share of the errors.
_LEFT_BY_ONE_NUMBER = 0.03


def follows_one_number(search: CauseSearch, steps: Trace) -> bool:
    """Whether changing one observed number, by its own amount at each step, undoes the errors.

    If so, that is left as a clue. Each of `steps` carries its own state.
    """
    names = float_vectors(search)
    excerpt = steps.take(slice(None, None, 1 + len(steps) // _MOST_STEPS))
    recorded = continuous_columns(search.spec, excerpt.actions)
    if not names or recorded.shape[1] < 2:
        return False
    runner = GuessRunner(search, names)
    values = runner.values(excerpt)
    nudges = np.diag(0.3 * values.std(axis=0) + 0.01)[:, None]
    versions = np.concatenate([values[None], values + nudges, values - nudges])
    if (actions := runner.run(excerpt, versions)) is None:
        return False
    results = continuous_columns(search.spec, actions).reshape(len(versions), *recorded.shape)
    errors, effects = recorded - results[0], np.subtract(*np.split(results[1:], 2))
    sizes = np.sqrt((errors**2).mean(axis=0)) + search.atol
    errors, effects = errors / sizes, effects / sizes
    # A step where only one action is wrong is skipped: any observed number could explain it.
    is_telling = (errors != 0).sum(axis=1) > 1
    along = (effects * errors).sum(axis=2) ** 2 / ((effects**2).sum(axis=2) + 1e-30)
    shares = along[:, is_telling].sum(axis=1) / ((errors[is_telling] ** 2).sum() + 1e-30)
    if is_telling.sum() < _FEWEST_STEPS or 1 - shares.max() > _LEFT_BY_ONE_NUMBER:
        return False
    labels = [entry(n, s, index) for n, s in runner.spaces.items() for index in range(s.size)]
    search.clues.append(
        f"{shares.max():.0%} of the difference lies along the effect of {labels[shares.argmax()]}. "
        "Check how that number is computed."
    )
    return True
