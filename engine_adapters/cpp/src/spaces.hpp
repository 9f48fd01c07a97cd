#pragma once

#include <limits>

#include "json.hpp"
#include "messages.hpp"
#include "policy_bridge/description.hpp"

namespace policy_bridge::detail {

/// The most numbers in one space, or in one agent's state or actions.
constexpr std::size_t max_space_size = std::size_t{1} << 26;

/// Reads a space in the sidecar's form. A refusal's message lacks the space's name.
Status read_space(const Json& form, Space& space);

/// Reads the `policy` object of a describe reply.
Status read_description(const Json& form, Description& description);

inline bool holds_floats(const Space& space) { return space.dtype[0] == 'f'; }

inline std::size_t choices(const Space& space, std::size_t branch) {
  return static_cast<std::size_t>(space.high(branch) - space.low(branch)) + 1;
}

/// The choices of all branches together, or 0 for a Box.
std::size_t total_choices(const Space& space);

std::size_t action_size(const Description& description);

/// Whether an action that is no float Box may have this value, and a float holds it exactly.
bool is_whole_action(const Space& space, std::size_t index, double value);

/// Refuses a mask that its action cannot take. `action` is null if there is none of that name.
Status refuse_mask(std::string_view name, const ActionInfo* action, std::size_t size,
                   const Description& description);

inline Status refuse_missing_mask(const ActionInfo& action) {
  return refuse("bad_mask", "mask '", action.name,
                "': the sidecar requires it, and none came. Give it for every step.");
}

template <class Flag>
Status validate_mask(std::string_view name, const Flag* allowed, std::size_t size,
                     const Description& description) {
  const ActionInfo* action = find_named(description.actions, name);
  if (!action || size == 0 || size != action->mask_size) {
    return refuse_mask(name, action, size, description);
  }
  for (std::size_t branch = 0; branch < action->space.size; ++branch) {
    bool any = false;
    for (std::size_t left = choices(action->space, branch); left > 0; --left)
      any |= *allowed++ != 0;
    if (!any) {
      return refuse("bad_mask", "mask '", name, "': branch ", branch,
                    " allows nothing. Allow at least one choice.");
    }
  }
  return {};
}

}  // namespace policy_bridge::detail
