#pragma once

#include "deadline.hpp"
#include "policy_bridge/policy.hpp"
#include "socket.hpp"
#include "zmtp.hpp"

namespace policy_bridge::detail {

/// Messages to and from one address. It connects by itself, and what a call has achieved by its
/// deadline is kept, so a slow handshake can be spread over several frames of a game.
class Connection {
 public:
  explicit Connection(const Server& server);

  /// Queues a message once the last has left. Replies that are still unread are dropped.
  Status send(Pieces message, const Deadline& deadline);
  /// The next message, which lives until the next call.
  Status receive(Span<std::uint8_t>& message, const Deadline& deadline);

  /// Changes whenever a connection is lost, since the next may reach another server.
  std::uint64_t serial() const { return serial_; }
  const std::string& address() const { return address_; }

 private:
  enum class Stage { closed, connecting, connected };

  Status open();
  Status advance(const Deadline& deadline);
  Status exchange(std::chrono::microseconds time);
  Status write(Pieces message);
  Status flush();
  Status next(std::optional<Span<std::uint8_t>>& message);
  Status time_out(const Deadline& deadline);
  Status lose();
  Status drop(Status reason);

  const std::function<Status(std::string&)> locate_;
  std::string address_, host_, port_;
  Socket socket_;
  Zmtp zmtp_;
  Stage stage_ = Stage::closed;
  std::uint64_t serial_ = 1;

  /// Since when we have waited for a sign of life, if we are waiting.
  std::optional<Clock::time_point> silent_since_;
  std::size_t failed_connects_ = 0;
  Status last_failure_;
  Clock::time_point opened_at_, retry_at_;
  std::chrono::milliseconds retry_delay_{0};
};

}  // namespace policy_bridge::detail
