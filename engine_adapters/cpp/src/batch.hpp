#pragma once

#include <optional>

#include "numbers.hpp"
#include "policy_bridge/agent.hpp"

namespace policy_bridge::detail {

/// The type in which an observation travels.
Dtype travelling_dtype(const Space& space);

/// Refuses a mask of the agent's that its action cannot take, and the lack of a required one.
Status validate_masks(Agent& agent, const Description& description);

/// The agent's mask for an action, or null. It must have passed validate_masks.
const std::uint8_t* mask_of(Agent& agent, const ActionInfo& action);

/// The checked inputs of one step, and its results. Every array has a row for each agent.
struct Batch {
  std::size_t agents = 0;
  std::optional<std::uint64_t> seed;
  /// In the description's order. A mask is empty if no agent gave one.
  std::vector<Bytes> observations, masks;
  /// Replaced by the next state.
  std::vector<float> state;
  /// A row holds all of an agent's actions.
  std::vector<float> actions;

  void clear(const Description& description);
  /// Adds the agent's row, or refuses and adds nothing.
  Status add(Agent& agent, const Description& description);
};

}  // namespace policy_bridge::detail
