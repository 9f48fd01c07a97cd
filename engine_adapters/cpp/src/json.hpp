#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace policy_bridge::detail {

/// A parsed JSON value. A missing member reads as null, so that lookups can be chained.
struct Json {
  enum class Kind { null, boolean, number, text, array, object };

  Kind kind = Kind::null;
  /// A number's value, or 1 for true.
  double number = 0;
  std::string text;
  /// Its key, if it is a member of an object.
  std::string name;
  std::vector<Json> items;

  const Json& operator[](std::string_view key) const;
  bool is_null() const { return kind == Kind::null; }
  bool is_text() const { return kind == Kind::text; }
  bool is_array() const { return kind == Kind::array; }
  bool is_true() const { return kind == Kind::boolean && number != 0; }
  /// Its value, if that is a whole number from `low` to `high`; `3.0` is 3.
  std::optional<std::size_t> count(std::size_t low, std::size_t high) const;
  /// Its text trimmed and in lower case, as Python reads a keyword.
  std::string keyword() const;
};

/// Collects a parser's events. Each returns false past a limit, and the parser must then stop.
class JsonBuilder {
 public:
  /// Names the value that comes next.
  void key(std::string name) { key_ = std::move(name); }
  bool null() { return add(Json::Kind::null); }
  bool boolean(bool value) { return add(Json::Kind::boolean, value ? 1 : 0); }
  bool number(double value) { return add(Json::Kind::number, value); }
  bool text(std::string value) { return add(Json::Kind::text, 0, std::move(value)); }
  bool open(Json::Kind kind);
  bool close();

  /// The one value, if it is complete.
  std::optional<Json> finish();

 private:
  bool add(Json::Kind kind, double value = 0, std::string words = {});

  std::vector<Json> open_{1};
  std::string key_;
  std::size_t values_ = 0;
};

/// Each build links its own version of this, over its JSON library. `text` is UTF-8.
bool read_json(std::string_view text, JsonBuilder& builder);

/// Nothing if `text` is not JSON, or is past a limit.
std::optional<Json> parse_json(std::string_view text);

/// The same for a file's contents, which may be UTF-16 or begin with a byte order mark.
std::optional<Json> parse_json_file(std::string_view contents);

void append_json_string(std::string& json, std::string_view text);

}  // namespace policy_bridge::detail
