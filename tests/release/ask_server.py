"""Run with the release as `bridge`: one agent plays the given observations over a socket."""

import json
import sys
from pathlib import Path

import numpy as np

import bridge

address, name, frames = sys.argv[1:]
with bridge.connect(address, policy=name, timeout=60) as policy:
    agent = policy.agent()
    steps = [agent.act(frame) for frame in json.loads(frames)]
    actions = [{key: np.ravel(value).tolist() for key, value in step.items()} for step in steps]
print(json.dumps({"package": str(Path(bridge.__file__).resolve()), "actions": actions}))
