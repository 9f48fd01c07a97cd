#include "connection.hpp"

#include <charconv>

#include "messages.hpp"

namespace policy_bridge::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto first_retry_delay = 20ms, max_retry_delay = 500ms;
/// TCP does not report a peer that lost power, so a long silence counts as a lost connection.
constexpr auto max_silence = 5s;
constexpr std::size_t large_piece = 64 << 10;

/// Splits `tcp://HOST:PORT`, where the scheme is optional and an IPv6 host is in brackets.
bool split_address(std::string_view address, std::string& host, std::string& port) {
  if (address.substr(0, 6) == "tcp://" || address.substr(0, 6) == "TCP://")
    address.remove_prefix(6);
  const std::size_t colon = address.rfind(':');
  if (colon == address.npos || address.find('/') != address.npos) return false;
  std::string_view name = address.substr(0, colon);
  if (name.size() > 2 && name.front() == '[' && name.back() == ']') {
    name = name.substr(1, name.size() - 2);
  }
  const char* end = address.data() + address.size();
  std::uint16_t number = 0;
  if (std::from_chars(address.data() + colon + 1, end, number).ptr != end || number == 0)
    return false;
  host = name;
  port = std::to_string(number);
  return !host.empty();
}

}  // namespace

Connection::Connection(const Server& server)
    : locate_(server.locate), address_(server.address), zmtp_(server.max_reply_bytes) {}

Status Connection::send(Pieces message, const Deadline& deadline) {
  if (stage_ == Stage::closed) {
    if (Status status = open(); !status.ok()) return status;
  }
  while (true) {
    std::optional<Span<std::uint8_t>> late;
    if (Status status = next(late); !status.ok()) return status;
    if (late) continue;
    if (zmtp_.is_ready() && zmtp_.unsent().empty()) break;
    if (Status status = advance(deadline); !status.ok()) return status;
  }
  return write(message);
}

// Small pieces are gathered into one write. Of a large one, only what the socket leaves is copied.
Status Connection::write(Pieces message) {
  std::size_t size = 0;
  for (const Span<std::uint8_t> piece : message) size += piece.size();
  zmtp_.begin_message(size);
  for (const Span<std::uint8_t> piece : message) {
    std::ptrdiff_t written = 0;
    if (piece.size() >= large_piece) {
      if (Status status = flush(); !status.ok()) return status;
      if (zmtp_.unsent().empty()) written = socket_.write(piece.data(), piece.size());
      if (written < 0) return lose();
    }
    zmtp_.queue({piece.data() + written, piece.size() - static_cast<std::size_t>(written)});
  }
  return flush();
}

Status Connection::receive(Span<std::uint8_t>& message, const Deadline& deadline) {
  while (true) {
    std::optional<Span<std::uint8_t>> arrived;
    if (Status status = next(arrived); !status.ok()) return status;
    if (arrived) {
      message = *arrived;
      retry_delay_ = 0ms;
      return {};
    }
    if (Status status = advance(deadline); !status.ok()) return status;
  }
}

Status Connection::open() {
  if (Status status = locate_ ? locate_(address_) : Status{}; !status.ok()) return status;
  if (!split_address(address_, host_, port_)) {
    return refuse("bad_input", "address: expected tcp://HOST:PORT, got '", address_, "'.");
  }
  if (Clock::now() < retry_at_) return last_failure_;
  zmtp_.restart();
  stage_ = Stage::connecting;
  opened_at_ = Clock::now();
  return socket_.open(host_, port_, failed_connects_) ? Status{} : lose();
}

Status Connection::advance(const Deadline& deadline) {
  if (!silent_since_) silent_since_ = Clock::now();
  if (deadline.has_passed()) return time_out(deadline);
  if (stage_ == Stage::connected) return exchange(deadline.slice());
  // Windows retries a refused connection for two seconds. So that not every tick spends its whole
  // deadline on that, an attempt gets one deadline of waiting, and later calls only look.
  const bool is_overdue = Clock::now() - opened_at_ >= deadline.time();
  const Socket::Wait outcome = socket_.wait_until_connected(is_overdue ? 0us : deadline.slice());
  if (outcome == Socket::Wait::ready) stage_ = Stage::connected;
  if (outcome == Socket::Wait::not_yet && is_overdue) return time_out(deadline);
  return outcome == Socket::Wait::failed ? lose() : Status{};
}

Status Connection::exchange(std::chrono::microseconds time) {
  if (!zmtp_.unsent().empty()) {
    if (Status status = flush(); !status.ok() || zmtp_.unsent().empty()) return status;
  }
  const Socket::Wait outcome = socket_.wait(!zmtp_.unsent().empty(), time);
  if (outcome != Socket::Wait::ready) return outcome == Socket::Wait::failed ? lose() : Status{};
  const auto [place, room] = zmtp_.room();
  const std::ptrdiff_t size = socket_.read(place, room);
  if (size < 0) return lose();
  if (size > 0) silent_since_.reset();
  zmtp_.mark_received(static_cast<std::size_t>(size));
  return {};
}

Status Connection::flush() {
  if (zmtp_.unsent().empty()) return {};
  const std::ptrdiff_t size = socket_.write(zmtp_.unsent().data(), zmtp_.unsent().size());
  if (size < 0) return lose();
  zmtp_.mark_sent(static_cast<std::size_t>(size));
  return {};
}

Status Connection::next(std::optional<Span<std::uint8_t>>& message) {
  Status status = zmtp_.next(message);
  if (status.ok()) return status;
  return drop({status.code, join("the peer at ", address_, " cannot be used: ", status.message)});
}

Status Connection::time_out(const Deadline& deadline) {
  Status status = refuse("timeout", "no answer from ", address_, " within ",
                         static_cast<double>(deadline.time().count()) / 1000, " ms. ",
                         zmtp_.is_ready() ? "Raise the timeout, or see `policy-bridge watch`."
                                          : "Is `policy-bridge serve` running there?");
  return Clock::now() - *silent_since_ > max_silence ? drop(std::move(status)) : status;
}

Status Connection::lose() {
  return drop(refuse("closed", "no server at ", address_, " (", socket_.error(),
                     "). Is `policy-bridge serve` running there?"));
}

Status Connection::drop(Status reason) {
  if (stage_ == Stage::connecting) ++failed_connects_;
  socket_.close();
  stage_ = Stage::closed;
  ++serial_;
  silent_since_.reset();
  retry_at_ = Clock::now() + retry_delay_;
  retry_delay_ = std::clamp(2 * retry_delay_, first_retry_delay, max_retry_delay);
  last_failure_ = reason;
  return reason;
}

}  // namespace policy_bridge::detail
