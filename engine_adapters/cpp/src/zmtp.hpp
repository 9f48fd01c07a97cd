#pragma once

#include <optional>
#include <string_view>

#include "numbers.hpp"
#include "policy_bridge/status.hpp"

namespace policy_bridge::detail {

/// The DEALER's side of one ZMTP 3.1 connection (ZeroMQ's RFC 37), as bytes in and bytes out.
class Zmtp {
 public:
  explicit Zmtp(std::size_t max_frame_bytes) : max_frame_bytes_(max_frame_bytes) {}

  /// Forgets the last connection, and queues the greeting for a new one.
  void restart();
  /// Whether the handshake is over, so that a message may be queued.
  bool is_ready() const { return stage_ == Stage::ready; }

  /// Queues what precedes a message. All `size` bytes must follow before the next call to next().
  void begin_message(std::size_t size);
  void queue(Span<std::uint8_t> bytes) { append(outbox_, bytes.data(), bytes.size()); }
  Span<std::uint8_t> unsent() const { return {outbox_.data() + sent_, outbox_.size() - sent_}; }
  void mark_sent(std::size_t size);

  /// Where the next bytes go, and how many fit. The last message is no longer valid.
  std::pair<std::uint8_t*, std::size_t> room();
  void mark_received(std::size_t size) { end_ += size; }

  /// Reads what has arrived, up to the next whole message. A refusal's message lacks the address.
  Status next(std::optional<Span<std::uint8_t>>& message);

 private:
  enum class Stage { greeting, handshake, ready };

  Status read_greeting();
  Status obey(std::string_view command);
  void begin_frame(std::uint8_t flags, std::size_t size);
  void queue_command(const char* body, std::size_t size);

  const std::size_t max_frame_bytes_;
  Stage stage_ = Stage::greeting;
  Bytes outbox_, inbox_;
  std::size_t sent_ = 0;
  /// The unread part of the inbox.
  std::size_t begin_ = 0, end_ = 0;
  bool after_delimiter_ = false;
};

}  // namespace policy_bridge::detail
