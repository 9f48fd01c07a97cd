#include "policy_bridge/decoder.hpp"

#include <algorithm>
#include <optional>

#include "access.hpp"
#include "known_fields.hpp"
#include "numbers.hpp"
#include "spaces.hpp"

namespace policy_bridge {
namespace detail {

enum class Rule { tanh, rescale, clip, argmax, threshold };

/// Which numbers of which output become an action, and by which rules.
struct Reading {
  std::string output;
  std::size_t width = 0;
  std::vector<std::size_t> columns;
  std::vector<Rule> rules;
  std::optional<Space> limits;
};

struct DecodingPlan {
  Description description;
  std::vector<Reading> readings;
};

namespace {

template <class... Parts>
Status bad_action(const ActionInfo& action, const Parts&... parts) {
  return refuse("bad_input", "action '", action.name, "': ", parts..., ".");
}

const Json* find_entry(const Json& list, const std::string& name) {
  for (const Json& entry : list.items) {
    if (entry["name"].is_text() && entry["name"].text == name) return &entry;
  }
  return nullptr;
}

bool is_bounded(const Space& space) {
  const auto finite = [](double bound) { return std::abs(bound) < 3.5e38; };
  return std::all_of(space.lows.begin(), space.lows.end(), finite) &&
         std::all_of(space.highs.begin(), space.highs.end(), finite);
}

bool suits(Rule rule, std::size_t rule_count, const Space& space) {
  if (rule != Rule::argmax && rule != Rule::threshold) {
    return holds_floats(space) && (rule != Rule::rescale || is_bounded(space));
  }
  if (space.kind == Space::Kind::box || rule_count != 1) return false;
  for (std::size_t branch = 0; rule == Rule::threshold && branch < space.highs.size(); ++branch) {
    if (choices(space, branch) != 2) return false;
  }
  return true;
}

Status read_rules(const Json& words, const ActionInfo& action, Reading& reading) {
  static constexpr std::string_view names[] = {"tanh", "rescale", "clip", "argmax", "threshold"};
  if (!words.is_null() && !words.is_array()) return bad_action(action, "expected a list of rules");
  for (const Json& word : words.items) {
    const auto* found = std::find(std::begin(names), std::end(names), word.keyword());
    if (found == std::end(names)) {
      return bad_action(action, "expected the rule tanh, rescale, clip, argmax or threshold, got '",
                        word.text, "'");
    }
    reading.rules.push_back(static_cast<Rule>(found - names));
    if (!suits(reading.rules.back(), words.items.size(), action.space)) {
      return bad_action(action, "the rule '", word.text,
                        "' does not suit its space. A float Box takes tanh, clip and, with finite "
                        "bounds, rescale; choices take one argmax or, if two-way, one threshold");
    }
  }
  return {};
}

Status read_output(const Json& form, const Json& sidecar, const ActionInfo& action,
                   Reading& reading) {
  reading.output = form["output"].text;
  if (find_entry(sidecar["edits"], reading.output)) {
    return bad_action(action,
                      "its numbers are not among the file's own outputs. Serve the model, "
                      "or run the file that `policy-bridge bake` writes");
  }
  const Json* output = find_entry(sidecar["outputs"], reading.output);
  reading.width = output ? (*output)["width"].count(1, max_space_size).value_or(0) : 0;
  if (reading.width == 0) {
    return bad_action(action, "expected 'outputs' to give the width of '", reading.output, "'");
  }
  return {};
}

Status read_columns(const Json& columns, const ActionInfo& action, Reading& reading) {
  const bool scored = reading.rules == std::vector<Rule>{Rule::argmax};
  const std::size_t needed = scored ? total_choices(action.space) : action.space.size;
  if (columns.items.size() != needed) {
    return bad_action(action, "expected ", needed, " columns, got ", columns.items.size());
  }
  for (const Json& item : columns.items) {
    const auto column = item.count(0, reading.width - 1);
    if (!column) return bad_action(action, "expected whole columns below ", reading.width);
    reading.columns.push_back(*column);
  }
  return {};
}

Status read_limits(const Json& form, const ActionInfo& action, Reading& reading) {
  if (form.is_null()) return {};
  Space& limits = reading.limits.emplace();
  const Status status = read_space(form, limits);
  if (!status.ok()) return bad_action(action, "limits: ", status.message);
  if (holds_floats(action.space) && holds_floats(limits) && limits.size == action.space.size) {
    return {};
  }
  return bad_action(action, "its limits and its space must be float Boxes of one size");
}

bool needs_baking(const Json& form) {
  const std::vector<Json>& rules = form["rules"].items;
  const auto is_one_hot = [](const Json& rule) { return rule.keyword() == "one_hot"; };
  return !form["steps"].items.empty() || std::any_of(rules.begin(), rules.end(), is_one_hot);
}

Status read_action(const Json& form, const Json& sidecar, ActionInfo& action, Reading& reading) {
  action.name = form["name"].text;
  if (action.name.empty()) return refuse("bad_input", "actions: expected a name for each.");
  Status status = read_space(form["space"], action.space);
  if (!status.ok()) return bad_action(action, status.message);
  if (needs_baking(form)) {
    return bad_action(action,
                      "it has steps or the rule one_hot, which this decoder does not apply. Run "
                      "the file that `policy-bridge bake` writes");
  }
  status = read_output(form, sidecar, action, reading);
  if (status.ok()) status = read_rules(form["rules"], action, reading);
  if (status.ok()) status = read_columns(form["columns"], action, reading);
  if (status.ok()) status = read_limits(form["limits"], action, reading);
  if (!reading.rules.empty()) action.mask_size = total_choices(action.space);
  action.requires_mask = form["masks"].keyword() == "required";
  return status;
}

Status find_numbers(const Reading& reading, Span<Output> outputs, const float*& numbers) {
  const Output* output = find_named(outputs, reading.output);
  if (!output) {
    return refuse("bad_output", "output '", reading.output, "' is missing; got ", listing(outputs),
                  ".");
  }
  if (output->values.size() != reading.width) {
    return refuse("bad_output", "output '", reading.output, "': expected one agent's ",
                  reading.width, " numbers, got ", output->values.size(), ".");
  }
  numbers = output->values.data();
  for (const std::size_t column : reading.columns) {
    if (is_nan(numbers[column])) {
      return refuse("bad_output", "output '", reading.output, "': column ", column,
                    " is NaN. Look at the observations that the model was given.");
    }
  }
  return {};
}

/// The best allowed choice of each branch; the first of equals wins. `allowed` may be null.
void choose(const Space& space, const Reading& reading, const float* numbers, const bool* allowed,
            std::vector<float>& values) {
  std::size_t first = 0;
  for (std::size_t branch = 0; branch < space.size; ++branch) {
    // A threshold is an argmax in which off scores zero and on scores the column.
    const auto score = [&](std::size_t choice) {
      if (reading.rules[0] == Rule::argmax) return numbers[reading.columns[first + choice]];
      return choice == 0 ? 0.0f : numbers[reading.columns[branch]];
    };
    const std::size_t count = choices(space, branch);
    std::size_t best = count;
    for (std::size_t choice = 0; choice < count; ++choice) {
      if (allowed && !allowed[first + choice]) continue;
      if (best == count || score(choice) > score(best)) best = choice;
    }
    values.push_back(static_cast<float>(space.low(branch) + static_cast<double>(best)));
    first += count;
  }
}

Status finish(const ActionInfo& action, const Reading& reading, const float* numbers,
              std::vector<float>& values) {
  const Space& space = action.space;
  for (std::size_t i = 0; i < space.size; ++i) {
    auto x = static_cast<double>(numbers[reading.columns[i]]);
    for (const Rule rule : reading.rules) {
      if (rule == Rule::tanh) x = std::tanh(x);
      if (rule == Rule::rescale) x = space.low(i) + (x + 1) * (space.high(i) - space.low(i)) / 2;
      if (rule == Rule::clip) x = std::clamp(x, space.low(i), space.high(i));
    }
    if (reading.limits) x = std::clamp(x, reading.limits->low(i), reading.limits->high(i));
    values.push_back(static_cast<float>(x));
    if (holds_floats(space) ? !is_finite(values.back()) : !is_whole_action(space, i, x)) {
      return refuse("bad_output", "action '", action.name, "': ", x,
                    " is not a value of its space. Is the sidecar this model's?");
    }
  }
  return {};
}

Status decode_all(const DecodingPlan& plan, Span<Output> outputs, Span<Mask> masks,
                  std::vector<float>& values) {
  for (const Mask& mask : masks) {
    Status status =
        validate_mask(mask.action, mask.allowed.data(), mask.allowed.size(), plan.description);
    if (!status.ok()) return status;
  }
  for (std::size_t index = 0; index < plan.readings.size(); ++index) {
    const ActionInfo& action = plan.description.actions[index];
    const Reading& reading = plan.readings[index];
    const float* numbers = nullptr;
    if (Status status = find_numbers(reading, outputs, numbers); !status.ok()) return status;
    if (action.mask_size == 0) {
      if (Status status = finish(action, reading, numbers, values); !status.ok()) return status;
      continue;
    }
    const bool* allowed = nullptr;
    for (const Mask& mask : masks) {
      if (mask.action == action.name) allowed = mask.allowed.data();
    }
    if (!allowed && action.requires_mask) return refuse_missing_mask(action);
    choose(action.space, reading, numbers, allowed, values);
  }
  return {};
}

}  // namespace
}  // namespace detail

using detail::Access;
using detail::refuse;

Status Decoder::load(std::string_view sidecar) {
  const auto document = detail::parse_json_file(sidecar);
  if (!document || (*document)["format_version"].is_null()) {
    return refuse("bad_input",
                  "expected a sidecar: JSON with a 'format_version'. Write one with "
                  "`policy-bridge init MODEL`, and pass its contents.");
  }
  if (!(*document)["format_version"].count(1, 2)) {
    return refuse("bad_input", "format_version: this release reads 1 and 2, got ",
                  (*document)["format_version"].number, ". Install the adapter again.");
  }
  if (Status status = detail::refuse_unknown_fields(*document); !status.ok()) return status;
  if ((*document)["actions"].items.empty()) {
    return refuse("bad_input", "actions: expected a list of at least one, got none.");
  }
  auto plan = std::make_shared<detail::DecodingPlan>();
  for (const detail::Json& form : (*document)["actions"].items) {
    ActionInfo action;
    Status status = detail::read_action(form, *document, action, plan->readings.emplace_back());
    if (!status.ok()) return status;
    if (detail::find_named(plan->description.actions, action.name)) {
      return detail::bad_action(action, "expected each name once, got this one twice");
    }
    plan->description.actions.push_back(std::move(action));
  }
  plan_ = std::move(plan);
  return {};
}

Status Decoder::decode(Span<Output> outputs, Actions& actions, Span<Mask> masks) const {
  std::vector<float>& values = Access::values(actions);
  values.clear();
  if (!plan_) return refuse("bad_input", "the decoder has no sidecar. Call load() first.");
  Access::description(actions) = {plan_, &plan_->description};
  Status status = detail::decode_all(*plan_, outputs, masks, values);
  if (!status.ok()) values.clear();
  return status;
}

}  // namespace policy_bridge
