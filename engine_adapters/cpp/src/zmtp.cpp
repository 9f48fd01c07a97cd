#include "zmtp.hpp"

#include <algorithm>

#include "messages.hpp"

namespace policy_bridge::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::uint8_t more_flag = 1, long_flag = 2, command_flag = 4;
constexpr std::size_t greeting_size = 64, mechanism_at = 12, mechanism_size = 20;
constexpr std::size_t min_room = 16 << 10;
constexpr std::size_t max_unsent_for_pong = 1 << 20;

// libzmq hangs up on a whole greeting that names another mechanism than its own. So we send the
// opening, which draws its greeting, and the rest only when that has come.
constexpr auto greeting_opening = "\xFF\0\0\0\0\0\0\0\0\x7F\x03"sv;
constexpr char greeting_rest[greeting_size - greeting_opening.size()] = "\x01NULL";
// Split where a hex escape would swallow the letter after it.
constexpr auto ready_command =
    "\x05READY\x0BSocket-Type\0\0\0\x06"
    "DEALER"sv;
constexpr auto error_name =
    "\x05"
    "ERROR"sv;

bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

/// A peer's words, made safe for a log.
std::string printable(std::string_view words) {
  std::string text(words.substr(0, 255));
  std::replace_if(
      text.begin(), text.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

}  // namespace

void Zmtp::restart() {
  stage_ = Stage::greeting;
  sent_ = begin_ = end_ = 0;
  after_delimiter_ = false;
  outbox_.assign(greeting_opening.begin(), greeting_opening.end());
}

void Zmtp::begin_message(std::size_t size) {
  begin_frame(more_flag, 0);
  begin_frame(0, size);
  // However much of it has to wait here, a later message of this size then allocates nothing.
  outbox_.reserve(outbox_.size() + size);
}

void Zmtp::queue_command(const char* body, std::size_t size) {
  begin_frame(command_flag, size);
  append(outbox_, body, size);
}

void Zmtp::begin_frame(std::uint8_t flags, std::size_t size) {
  const bool is_long = size > 255;
  outbox_.push_back(static_cast<std::uint8_t>(is_long ? flags | long_flag : flags));
  for (int shift = is_long ? 56 : 0; shift >= 0; shift -= 8) {
    outbox_.push_back(static_cast<std::uint8_t>(std::uint64_t{size} >> shift));
  }
}

void Zmtp::mark_sent(std::size_t size) {
  sent_ += size;
  if (sent_ == outbox_.size()) {
    outbox_.clear();
    sent_ = 0;
  }
}

// The inbox grows with what has arrived, never with what a frame's header promises.
std::pair<std::uint8_t*, std::size_t> Zmtp::room() {
  if (begin_ > 0) {
    std::memmove(inbox_.data(), inbox_.data() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  if (inbox_.size() - end_ < min_room) inbox_.resize(2 * (end_ + min_room));
  return {inbox_.data() + end_, inbox_.size() - end_};
}

Status Zmtp::read_greeting() {
  const std::uint8_t* bytes = inbox_.data() + begin_;
  const std::size_t size = end_ - begin_;
  if ((size > 0 && bytes[0] != 0xFF) || (size > 10 && (bytes[9] != 0x7F || bytes[10] < 3))) {
    return refuse("bad_reply",
                  "it does not speak ZeroMQ. Is that the port of `policy-bridge serve`?");
  }
  if (size < greeting_size) return {};
  std::string_view mechanism(reinterpret_cast<const char*>(bytes) + mechanism_at, mechanism_size);
  mechanism = mechanism.substr(0, mechanism.find('\0'));
  if (mechanism != "NULL") {
    return refuse("bad_reply", "it asks for ", printable(mechanism),
                  " security, which this client lacks. Start the server with --token.");
  }
  begin_ += greeting_size;
  stage_ = Stage::handshake;
  append(outbox_, greeting_rest, sizeof greeting_rest);
  queue_command(ready_command.data(), ready_command.size());
  return {};
}

Status Zmtp::obey(std::string_view command) {
  if (starts_with(command, error_name)) {
    // The reason follows the name and its own length.
    const std::string_view reason = command.substr(std::min(command.size(), error_name.size() + 1));
    return refuse("bad_reply", "it refused the connection ('", printable(reason), "').");
  }
  if (stage_ == Stage::handshake) {
    if (!starts_with(command, "\x05READY")) return refuse("bad_reply", "it broke the handshake.");
    stage_ = Stage::ready;
  } else if (starts_with(command, "\x04PING") && outbox_.size() - sent_ < max_unsent_for_pong) {
    // The context follows the name and a two-byte time to live.
    const std::string_view context = command.substr(std::min<std::size_t>(7, command.size()), 16);
    char pong[5 + 16] = "\x04PONG";
    queue_command(pong, 5 + context.copy(pong + 5, context.size()));
  }
  return {};
}

Status Zmtp::next(std::optional<Span<std::uint8_t>>& message) {
  message.reset();
  if (stage_ == Stage::greeting) {
    if (Status status = read_greeting(); !status.ok() || stage_ == Stage::greeting) return status;
  }
  while (!message && begin_ < end_) {
    const std::uint8_t* bytes = inbox_.data() + begin_;
    const std::uint8_t flags = bytes[0];
    const std::size_t header = flags & long_flag ? 9 : 2;
    if (end_ - begin_ < header) break;
    std::uint64_t declared = 0;
    for (std::size_t i = 1; i < header; ++i) declared = declared << 8 | bytes[i];
    if (declared > max_frame_bytes_) {
      return refuse("bad_reply", "it began a reply of ", declared,
                    " bytes, and max_reply_bytes is ", max_frame_bytes_, ".");
    }
    const auto size = static_cast<std::size_t>(declared);
    if (end_ - begin_ - header < size) break;
    begin_ += header + size;
    if (flags & command_flag) {
      Status status = obey({reinterpret_cast<const char*>(bytes + header), size});
      if (!status.ok()) return status;
      continue;
    }
    const bool more = (flags & more_flag) != 0;
    if (!is_ready() || more == after_delimiter_ || (more && size > 0)) {
      return refuse("bad_reply", "it sent frames that are not an empty one and then a reply.");
    }
    after_delimiter_ = more;
    if (!more) message.emplace(bytes + header, size);
  }
  return {};
}

}  // namespace policy_bridge::detail
