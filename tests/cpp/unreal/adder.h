#pragma once

/// Shaped like a compiled policy of the first release. `total` is the sum of all observations so far.
struct Adder {
  static const char* description() {
    return R"({"name": "adder", "revision": "1", "state_size": 1, "decision_seconds": 0.02,
      "observations": [{"name": "x", "space": {"type": "box", "shape": [1]}}],
      "actions": [{"name": "total", "space": {"type": "box", "shape": [1]}}]})";
  }

  static const char* step(const float* observations, const bool*, float* state, float* actions) {
    actions[0] = state[0] += observations[0];
    return nullptr;
  }
};
