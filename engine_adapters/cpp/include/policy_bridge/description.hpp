#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace policy_bridge {

/// The values that one agent's observation or action may take.
struct Space {
  enum class Kind { box, discrete, multi_discrete, multi_binary };

  Kind kind = Kind::box;
  /// NumPy's name for the type of its numbers, such as "float32" or "uint8".
  std::string dtype;
  std::vector<std::size_t> shape;
  /// How many numbers it has.
  std::size_t size = 1;
  /// Inclusive bounds: one for all numbers, or one for each. For choices, the first and the last.
  std::vector<double> lows, highs;

  double low(std::size_t index) const { return lows[lows.size() == 1 ? 0 : index]; }
  double high(std::size_t index) const { return highs[highs.size() == 1 ? 0 : index]; }
};

struct ObservationInfo {
  std::string name;
  Space space;
  /// A list of entities: fewer rows than the space has may be given, and zeros fill the rest.
  bool variable_length = false;
  /// An image of floats that training saw from 0 to 1.
  bool has_unit_pixels = false;
};

struct ActionInfo {
  std::string name;
  Space space;
  /// The length of its mask, branches joined end to end, or 0 if it takes none.
  std::size_t mask_size = 0;
  /// A step with no mask draws a warning if one is expected, and is refused if one is required.
  bool expects_mask = false, requires_mask = false;
};

/// What a policy takes and gives, in the trained order.
struct Description {
  std::string name;
  std::string revision;
  std::size_t state_size = 0;
  /// Ticks from one decision to the next in training, or 0 if unknown.
  int decision_period = 0;
  std::vector<ObservationInfo> observations;
  std::vector<ActionInfo> actions;
  /// Game time from one decision to the next in training, or 0 if unknown.
  double decision_seconds = 0;
};

}  // namespace policy_bridge
