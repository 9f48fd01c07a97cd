#include "known_fields.hpp"

#include "messages.hpp"
#include "policy_bridge/span.hpp"

namespace policy_bridge::detail {
namespace {

/// `name` is the key above an object, then "/" and any type tag.
struct ObjectKind {
  std::string_view name, fields;
};

// `make schema` writes the rows.
// clang-format off
constexpr ObjectKind object_kinds[] = {
    // BEGIN GENERATED
    {"", "$schema format_version exporter observations inputs outputs actions feedback extras edits observation_groups action_groups export_batch decision_period decision_seconds temperature assumptions"},
    {"observations", "name space statistics variable_length"},
    {"space/box", "type shape low high dtype labels"},
    {"space/discrete", "type n start"},
    {"space/multi_discrete", "type nvec start shape"},
    {"space/multi_binary", "type n shape"},
    {"statistics", "mean std"},
    {"inputs/observations", "type name parts steps"},
    {"parts", "observation steps"},
    {"steps/one_hot", "type"},
    {"steps/reshape", "type shape"},
    {"steps/transpose", "type axes"},
    {"steps/reorder", "type indices"},
    {"steps/normalize", "type mean std clip"},
    {"steps/scale", "type factor offset"},
    {"steps/clip", "type low high"},
    {"steps/history", "type length newest_first lag fill"},
    {"steps/smooth", "type alpha"},
    {"inputs/masks", "type name actions"},
    {"inputs/state", "type name shape output actions batch_axis"},
    {"inputs/constant", "type name value"},
    {"outputs", "name width"},
    {"actions", "name space output columns rules inner sampling limits steps masks"},
    {"inner", "output columns rules"},
    {"sampling/categorical", "type"},
    {"sampling/normal", "type log_std std"},
    {"log_std", "output columns"},
    {"std", "output columns"},
    {"sampling/epsilon_greedy", "type epsilon"},
    {"sampling/in_graph", "type"},
    {"sampling/unavailable", "type reason"},
    {"limits/box", "type shape low high dtype labels"},
    {"feedback", "name actions after"},
    {"extras", "name output describes_mode"},
    {"edits/expose", "type name op side before ports"},
    {"edits/expose_weight", "type name weight"},
    {"edits/remove_sampling", "type"},
    {"observation_groups", "name type"},
    {"action_groups", "name type"},
    // END GENERATED
};
// clang-format on

template <class... Parts>
Status unknown(const std::string& path, const Parts&... parts) {
  return refuse("bad_input", "the sidecar", path, ": ", parts...,
                ". Correct it or, if a newer policy-bridge wrote the file, run `policy-bridge "
                "install` again.");
}

Status inspect_fields(const Json& value, const std::string& key, const std::string& path) {
  const ObjectKind* kind = nullptr;
  if (value.kind == Json::Kind::object) {
    const Span<ObjectKind> kinds(object_kinds);
    kind = find_named(kinds, key);
    if (!kind) kind = find_named(kinds, key + "/" + value["type"].keyword());
    if (!kind) return unknown(path, "no object of type '", value["type"].text, "' belongs here");
  }
  for (std::size_t index = 0; index < value.items.size(); ++index) {
    const Json& item = value.items[index];
    if (!kind && item.items.empty() && item.kind != Json::Kind::object) continue;
    if (kind && (item.name.find(' ') != item.name.npos ||
                 join(" ", kind->fields, " ").find(" " + item.name + " ") == item.name.npos)) {
      return unknown(path, "expected fields among '", kind->fields, "', got '", item.name, "'");
    }
    Status status = kind ? inspect_fields(item, item.name, join(path, ".", item.name))
                         : inspect_fields(item, key, join(path, "[", index, "]"));
    if (!status.ok()) return status;
  }
  return {};
}

}  // namespace

Status refuse_unknown_fields(const Json& sidecar) { return inspect_fields(sidecar, "", ""); }

}  // namespace policy_bridge::detail
