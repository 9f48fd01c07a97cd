#pragma once

#include "json.hpp"
#include "policy_bridge/status.hpp"

namespace policy_bridge::detail {

/// Refuses a sidecar's unknown fields, since one that is misspelt or newer may change an action.
Status refuse_unknown_fields(const Json& sidecar);

}  // namespace policy_bridge::detail
