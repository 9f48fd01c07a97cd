"""Short ways to write Gymnasium's spaces."""

import numpy as np
from gymnasium import spaces


def box(*shape, low=-1.0, high=1.0):
    bounds = (np.broadcast_to(np.float32(bound), shape) for bound in (low, high))
    return spaces.Box(*bounds)


def ordered(**members):
    return spaces.Dict(list(members.items()))
