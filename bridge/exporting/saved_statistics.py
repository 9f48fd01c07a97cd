"""A VecNormalize file's statistics, for `parity --vec-normalize`."""

from pathlib import Path

import numpy as np

from bridge.exporting.libraries import quietly, require_sb3
from bridge.normalizers import Normalizers, normalizer
from bridge.spec import Spec


def saved_statistics(path: Path, spec: Spec) -> Normalizers:
    """Those that fit one of the Spec's observations, by its name. This runs the pickle's code."""
    require_sb3("Reading a VecNormalize file")
    from bridge.exporting.checkpoints import load_normalizer
    from bridge.exporting.stages import Normalizing

    with quietly():
        stage = Normalizing(load_normalizer(path))
    spaces, by_key = spec.observation_spaces.leaves, stage.statistics
    if len(spaces) == len(by_key) == 1:
        by_key = dict(zip(spaces, by_key.values(), strict=True))
    epsilon, clip = stage.wrapper.epsilon, float(stage.wrapper.clip_obs)
    return {
        name: normalizer(running.mean, np.sqrt(running.var + epsilon), clip)
        for name, running in by_key.items()
        if name in spaces and running.mean.size == spaces[name].size
    }
