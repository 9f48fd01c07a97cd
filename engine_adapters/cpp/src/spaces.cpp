#include "spaces.hpp"

#include <algorithm>

#include "numbers.hpp"

namespace policy_bridge::detail {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double max_float = std::numeric_limits<float>::max();
/// A float holds every whole number up to this.
constexpr double max_exact = 1 << 24;

template <class... Parts>
Status expected(const Parts&... parts) {
  return refuse("bad_input", "expected ", parts...);
}

Status read_shape(const Json& form, Space& space) {
  if (!form.is_array()) return expected("a list for 'shape'");
  for (const Json& item : form.items) {
    const auto extent = item.count(1, max_space_size / space.size);
    if (!extent) return expected("a shape of 1 to ", max_space_size, " numbers");
    space.shape.push_back(*extent);
    space.size *= *extent;
  }
  return {};
}

/// Reads null, one number, or a list of `size` of those.
bool read_each(const Json& form, std::size_t size, double if_null, std::vector<double>& numbers) {
  if (form.is_array() && form.items.size() != size) return false;
  for (const Json& item : form.is_array() ? Span<Json>(form.items) : Span<Json>(&form, 1)) {
    if (!item.is_null() && item.kind != Json::Kind::number) return false;
    numbers.push_back(item.is_null() ? if_null : item.number);
  }
  return true;
}

Status read_box(const Json& form, Space& space) {
  space.dtype = form["dtype"].text.empty() ? "float32" : form["dtype"].keyword();
  if (Status status = read_shape(form["shape"], space); !status.ok()) return status;
  if (!read_each(form["low"], space.size, -infinity, space.lows) ||
      !read_each(form["high"], space.size, infinity, space.highs)) {
    return expected("null, a number or ", space.size, " numbers for 'low' and 'high'");
  }
  for (std::size_t i = 0; i < std::max(space.lows.size(), space.highs.size()); ++i) {
    if (std::max(space.low(i), -max_float) > std::min(space.high(i), max_float)) {
      return expected("low <= high, with some float between them");
    }
  }
  return {};
}

/// A space of choices is flat unless it gives a shape.
Status read_flat_shape(const Json& form, std::size_t size, Space& space) {
  if (form.is_null()) {
    space.shape = {size};
    space.size = size;
  } else if (Status status = read_shape(form, space); !status.ok()) {
    return status;
  }
  return size > 0 && space.size == size ? Status{} : expected("a shape of ", size, " choices");
}

Status read_branches(Span<Json> sizes, const Json& starts, Space& space) {
  space.dtype = "int64";
  if (!read_each(starts, space.size, 0, space.lows)) return expected("a start for each branch");
  for (std::size_t branch = 0; branch < sizes.size(); ++branch) {
    const auto size = sizes[branch].count(1, max_space_size);
    if (!size || !is_whole_within(space.low(branch), -max_exact, max_exact)) {
      return expected("a whole number of choices and a whole start for branch ", branch);
    }
    space.highs.push_back(space.low(branch) + static_cast<double>(*size - 1));
  }
  return {};
}

template <class Info>
Status add_named_space(const Json& form, const char* what, std::vector<Info>& list) {
  if (!form["name"].is_text() || find_named(list, form["name"].text)) {
    return expected("a name of its own for each ", what);
  }
  Info& info = list.emplace_back();
  info.name = form["name"].text;
  Status status = read_space(form["space"], info.space);
  if (!status.ok()) status.message = join(what, " '", info.name, "': ", status.message);
  return status;
}

Status read_observations(const Json& forms, Description& description) {
  for (const Json& form : forms.items) {
    Status status = add_named_space(form, "observation", description.observations);
    if (!status.ok()) return status;
    ObservationInfo& info = description.observations.back();
    info.variable_length = form["variable_length"].is_true() && info.space.shape.size() == 2;
    info.has_unit_pixels = form["unit_pixels"].is_true() && holds_floats(info.space);
  }
  return description.observations.empty() ? expected("a list of observations") : Status{};
}

Status read_actions(const Json& forms, Description& description) {
  std::size_t numbers = 0;
  for (const Json& form : forms.items) {
    Status status = add_named_space(form, "action", description.actions);
    if (!status.ok()) return status;
    ActionInfo& info = description.actions.back();
    info.mask_size = form["mask_size"].count(0, max_space_size).value_or(0);
    if (info.mask_size != 0 && info.mask_size != total_choices(info.space)) {
      return expected("a mask_size that fits action '", info.name, "'");
    }
    info.expects_mask = info.mask_size != 0 && form["masks"].text == "expected";
    info.requires_mask = info.mask_size != 0 && form["masks"].text == "required";
    numbers += info.space.size;
    if (numbers > max_space_size) return expected("at most ", max_space_size, " action numbers");
  }
  return description.actions.empty() ? expected("a list of actions") : Status{};
}

}  // namespace

Status read_space(const Json& form, Space& space) {
  const std::string type = form["type"].keyword();
  if (type == "box") return read_box(form, space);
  if (type == "discrete") {
    space.kind = Space::Kind::discrete;
    return read_branches({&form["n"], 1}, form["start"], space);
  }
  if (type == "multi_discrete") {
    space.kind = Space::Kind::multi_discrete;
    const std::vector<Json>& sizes = form["nvec"].items;
    const Status status = read_flat_shape(form["shape"], sizes.size(), space);
    return status.ok() ? read_branches(sizes, form["start"], space) : status;
  }
  if (type == "multi_binary") {
    space = {Space::Kind::multi_binary, "int8", {}, 1, {0}, {1}};
    return read_flat_shape(form["shape"], form["n"].count(1, max_space_size).value_or(0), space);
  }
  return expected("a space of type box, discrete, multi_discrete or multi_binary, got '", type,
                  "'");
}

Status read_description(const Json& form, Description& description) {
  const auto state_size = form["state_size"].count(0, max_space_size);
  if (!form["revision"].is_text() || !state_size) return expected("a revision and a state_size");
  description.name = form["name"].text;
  description.revision = form["revision"].text;
  description.state_size = *state_size;
  description.decision_period =
      static_cast<int>(form["decision_period"].count(1, max_space_size).value_or(0));
  description.decision_seconds = form["decision_seconds"].number;
  const Status status = read_observations(form["observations"], description);
  return status.ok() ? read_actions(form["actions"], description) : status;
}

std::size_t total_choices(const Space& space) {
  if (space.kind == Space::Kind::box) return 0;
  if (space.kind == Space::Kind::multi_binary) return 2 * space.size;
  std::size_t total = 0;
  for (std::size_t branch = 0; branch < space.size; ++branch) total += choices(space, branch);
  return total;
}

std::size_t action_size(const Description& description) {
  std::size_t size = 0;
  for (const ActionInfo& action : description.actions) size += action.space.size;
  return size;
}

bool is_whole_action(const Space& space, std::size_t index, double value) {
  return is_whole_within(value, -max_exact, max_exact) &&
         (space.kind == Space::Kind::box ||
          (value >= space.low(index) && value <= space.high(index)));
}

Status refuse_mask(std::string_view name, const ActionInfo* action, std::size_t size,
                   const Description& description) {
  if (!action) {
    return refuse("bad_mask", "mask '", name, "': there is no such action. The actions are ",
                  listing(description.actions), ".");
  }
  if (action->mask_size == 0) {
    return refuse("bad_mask", "mask '", name, "': this action takes no mask. Leave it out.");
  }
  return refuse("bad_mask", "mask '", name, "': expected ", action->mask_size,
                " flags, one for each choice, got ", size, ".");
}

}  // namespace policy_bridge::detail
