// The JSON parser of CMake builds. The Unreal plugin has its own, over the engine's Json module.

#include <nlohmann/json.hpp>

#include "json.hpp"

namespace policy_bridge::detail {
namespace {

struct Events {
  JsonBuilder& builder;

  bool null() { return builder.null(); }
  bool boolean(bool value) { return builder.boolean(value); }
  bool number_integer(std::int64_t value) { return builder.number(static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) { return builder.number(static_cast<double>(value)); }
  bool number_float(double value, const std::string&) { return builder.number(value); }
  bool string(std::string& value) { return builder.text(std::move(value)); }
  bool binary(nlohmann::json::binary_t&) { return false; }
  bool start_object(std::size_t) { return builder.open(Json::Kind::object); }
  bool end_object() { return builder.close(); }
  bool start_array(std::size_t) { return builder.open(Json::Kind::array); }
  bool end_array() { return builder.close(); }
  bool parse_error(std::size_t, const std::string&, const std::exception&) { return false; }
  bool key(std::string& name) {
    builder.key(std::move(name));
    return true;
  }
};

}  // namespace

bool read_json(std::string_view text, JsonBuilder& builder) {
  Events events{builder};
  return nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &events);
}

}  // namespace policy_bridge::detail
