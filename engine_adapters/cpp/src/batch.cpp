#include "batch.hpp"

#include "access.hpp"
#include "spaces.hpp"

namespace policy_bridge::detail {
namespace {

template <class... Parts>
Status bad_observation(std::string_view name, const Parts&... parts) {
  return refuse("bad_observation", "observation '", name, "': ", parts..., ".");
}

const Input* find_given(const std::vector<Input>& inputs, std::string_view name) {
  const Input* input = find_named(inputs, name);
  return input && input->given ? input : nullptr;
}

std::size_t count_of(const Input& input) { return input.bytes.size() / size_of(input.dtype); }

Status validate_size(const Input& input, const ObservationInfo& info) {
  const Space& space = info.space;
  const std::size_t count = count_of(input);
  if (info.variable_length && (count > space.size || count % space.shape[1] != 0)) {
    return bad_observation(info.name, "expected up to ", space.shape[0], " rows of ",
                           space.shape[1], " numbers, got ", count, " numbers");
  }
  if (info.variable_length || count == space.size) return {};
  std::string shape;
  for (const std::size_t extent : space.shape) shape += join(shape.empty() ? "" : ", ", extent);
  return bad_observation(info.name, "expected ", space.size, " numbers, in the shape [", shape,
                         "], got ", count);
}

Status validate_finite(const Input& input) {
  const std::size_t count = count_of(input);
  const std::uint8_t* bytes = input.bytes.data();
  // No early exit, so that the compiler can vectorise the usual case.
  unsigned faults = 0;
  for (std::size_t i = 0; i < count; ++i) faults |= is_finite(load<float>(bytes, i)) ? 0u : 1u;
  for (std::size_t i = 0; faults != 0 && i < count; ++i) {
    if (const float value = load<float>(bytes, i); !is_finite(value)) {
      return bad_observation(input.name, "expected finite numbers, got ",
                             is_nan(value) ? "NaN" : "infinity", " at index ", i);
    }
  }
  return {};
}

Status validate_whole(const Input& input, const Space& space) {
  const bool is_box = space.kind == Space::Kind::box;
  const bool in_bytes = travelling_dtype(space) == Dtype::uint8;
  if (is_box && input.dtype == travelling_dtype(space)) return {};
  constexpr double largest = 9e18;
  for (std::size_t i = 0; i < count_of(input); ++i) {
    const double low = !is_box ? space.low(i) : in_bytes ? 0 : -largest;
    const double high = !is_box ? space.high(i) : in_bytes ? 255 : largest;
    const double value = number_at(input.bytes.data(), input.dtype, i);
    if (!is_whole_within(value, low, high)) {
      return bad_observation(input.name, "expected a whole number from ", low, " to ", high,
                             " at index ", i, ", got ", value);
    }
  }
  return {};
}

Status validate_observation(const Input& input, const ObservationInfo& info) {
  Status status = validate_size(input, info);
  if (status.ok() && input.dtype == Dtype::float32) status = validate_finite(input);
  if (!status.ok()) return status;
  if (!holds_floats(info.space)) return validate_whole(input, info.space);
  if (input.dtype != Dtype::uint8) return {};
  return bad_observation(info.name, "expected floats, got bytes. Scale them as training did");
}

Status validate_observations(Agent& agent, const Description& description) {
  for (const Input& input : Access::observations(agent)) {
    if (input.given && !find_named(description.observations, input.name)) {
      return bad_observation(input.name, "the policy has none of that name. It takes ",
                             listing(description.observations));
    }
  }
  for (const ObservationInfo& info : description.observations) {
    const Input* input = find_given(Access::observations(agent), info.name);
    if (!input) return bad_observation(info.name, "missing. Give it before every step");
    if (Status status = validate_observation(*input, info); !status.ok()) return status;
  }
  return {};
}

void append_row(Bytes& rows, const Input& input, const Space& space) {
  const Dtype dtype = travelling_dtype(space);
  const std::size_t end = rows.size() + space.size * size_of(dtype);
  if (input.dtype == dtype) {
    append(rows, input.bytes.data(), input.bytes.size());
  } else {
    for (std::size_t i = 0; i < count_of(input); ++i) {
      const double value = number_at(input.bytes.data(), input.dtype, i);
      if (dtype == Dtype::float32) append(rows, static_cast<float>(value));
      if (dtype == Dtype::uint8) append(rows, static_cast<std::uint8_t>(value));
      if (dtype == Dtype::int64) append(rows, static_cast<std::int64_t>(value));
    }
  }
  rows.resize(end, 0);
}

}  // namespace

Dtype travelling_dtype(const Space& space) {
  if (holds_floats(space)) return Dtype::float32;
  return space.dtype == "uint8" ? Dtype::uint8 : Dtype::int64;
}

Status validate_masks(Agent& agent, const Description& description) {
  for (const Input& mask : Access::masks(agent)) {
    if (!mask.given) continue;
    Status status = validate_mask(mask.name, mask.bytes.data(), mask.bytes.size(), description);
    if (!status.ok()) return status;
  }
  for (const ActionInfo& action : description.actions) {
    if (action.requires_mask && !mask_of(agent, action)) return refuse_missing_mask(action);
  }
  return {};
}

const std::uint8_t* mask_of(Agent& agent, const ActionInfo& action) {
  const Input* mask = find_given(Access::masks(agent), action.name);
  return mask ? mask->bytes.data() : nullptr;
}

void Batch::clear(const Description& description) {
  agents = 0;
  observations.resize(description.observations.size());
  masks.resize(description.actions.size());
  for (Bytes& rows : observations) rows.clear();
  for (Bytes& rows : masks) rows.clear();
  state.clear();
}

Status Batch::add(Agent& agent, const Description& description) {
  if (Status status = validate_observations(agent, description); !status.ok()) return status;
  if (Status status = validate_masks(agent, description); !status.ok()) return status;
  for (std::size_t i = 0; i < observations.size(); ++i) {
    const ObservationInfo& info = description.observations[i];
    append_row(observations[i], *find_given(Access::observations(agent), info.name), info.space);
  }
  for (std::size_t i = 0; i < masks.size(); ++i) {
    const ActionInfo& action = description.actions[i];
    if (const std::uint8_t* allowed = mask_of(agent, action)) {
      masks[i].resize(agents * action.mask_size, 1);
      append(masks[i], allowed, action.mask_size);
    } else if (!masks[i].empty()) {
      masks[i].resize((agents + 1) * action.mask_size, 1);
    }
  }
  const std::vector<float>& memory = Access::state(agent);
  state.insert(state.end(), memory.begin(), memory.end());
  state.resize(++agents * description.state_size, 0);
  return {};
}

}  // namespace policy_bridge::detail
