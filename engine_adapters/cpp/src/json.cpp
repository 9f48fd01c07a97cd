#include "json.hpp"

#include <cstdio>

#include "messages.hpp"
#include "numbers.hpp"

namespace policy_bridge::detail {
namespace {

constexpr std::size_t max_depth = 64;
constexpr std::size_t max_values = std::size_t{1} << 22;

void append_escape(std::string& json, unsigned unit) {
  char escape[16];
  std::snprintf(escape, sizeof escape, "\\u%04x", unit);
  json += escape;
}

/// JSON's escapes are UTF-16 units, so the parser does the rest of the conversion.
std::string escape_utf16(std::string_view bytes, bool big_endian) {
  std::string json;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const unsigned first = load<std::uint8_t>(bytes.data(), at);
    const unsigned second = load<std::uint8_t>(bytes.data(), at + 1);
    const unsigned unit = big_endian ? first << 8 | second : second << 8 | first;
    if (unit < 0x80) {
      json += static_cast<char>(unit);
    } else if (at != 0 || unit != 0xFEFF) {
      append_escape(json, unit);
    }
  }
  return json;
}

}  // namespace

const Json& Json::operator[](std::string_view key) const {
  static const Json missing;
  const Json* member = kind == Kind::object ? find_named(items, key) : nullptr;
  return member ? *member : missing;
}

std::optional<std::size_t> Json::count(std::size_t low, std::size_t high) const {
  if (kind != Kind::number) return {};
  if (!is_whole_within(number, static_cast<double>(low), static_cast<double>(high))) return {};
  return static_cast<std::size_t>(number);
}

std::string Json::keyword() const {
  const std::size_t first = text.find_first_not_of(' ');
  if (first == text.npos) return {};
  std::string word = text.substr(first, text.find_last_not_of(' ') + 1 - first);
  for (char& letter : word) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return word;
}

bool JsonBuilder::add(Json::Kind kind, double value, std::string words) {
  open_.back().items.push_back({kind, value, std::move(words), std::move(key_), {}});
  key_.clear();
  return ++values_ <= max_values;
}

bool JsonBuilder::open(Json::Kind kind) {
  open_.push_back({kind, 0, {}, std::move(key_), {}});
  key_.clear();
  return ++values_ <= max_values && open_.size() <= max_depth + 1;
}

bool JsonBuilder::close() {
  if (open_.size() < 2) return false;
  Json finished = std::move(open_.back());
  open_.pop_back();
  open_.back().items.push_back(std::move(finished));
  return true;
}

std::optional<Json> JsonBuilder::finish() {
  if (open_.size() != 1 || open_[0].items.size() != 1) return {};
  return std::move(open_[0].items[0]);
}

std::optional<Json> parse_json(std::string_view text) {
  JsonBuilder builder;
  return read_json(text, builder) ? builder.finish() : std::nullopt;
}

std::optional<Json> parse_json_file(std::string_view contents) {
  if (contents.size() >= 2) {
    const std::string_view mark = contents.substr(0, 2);
    if (mark == "\xFE\xFF" || mark[0] == 0) return parse_json(escape_utf16(contents, true));
    if (mark == "\xFF\xFE" || mark[1] == 0) return parse_json(escape_utf16(contents, false));
  }
  return parse_json(contents.substr(contents.substr(0, 3) == "\xEF\xBB\xBF" ? 3 : 0));
}

void append_json_string(std::string& json, std::string_view text) {
  json += '"';
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x20 || letter == '"' || letter == '\\') {
      append_escape(json, byte);
    } else {
      json += letter;
    }
  }
  json += '"';
}

}  // namespace policy_bridge::detail
