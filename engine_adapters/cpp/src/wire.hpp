#pragma once

// The protocol's binary encoding. The caller completes the message of a "bad_reply".

#include "batch.hpp"
#include "json.hpp"
#include "policy_bridge/policy.hpp"

namespace policy_bridge::detail {

class RequestWriter {
 public:
  explicit RequestWriter(const Server& server);

  /// Each request lives until the next is written, and a step points into its batch.
  Pieces describe(std::uint64_t id);
  Pieces step(std::uint64_t id, const Batch& batch, const Description& description);

  /// The most bytes that a step has for each agent, and besides.
  static std::uint64_t bytes_per_agent(const Description& description);
  std::uint64_t overhead(const Description& description) const;

 private:
  void list_tensor(const char* prefix, const std::string& name, const char* dtype,
                   std::size_t agents, Span<std::size_t> shape);
  void begin_message(std::uint64_t id, std::int64_t seed);
  void add_tensor(const void* data, std::size_t size);

  /// The start of every header: the policy and the token.
  std::string addressing_;
  std::string header_;
  /// The prefix and the header.
  Bytes start_;
  std::vector<Span<std::uint8_t>> pieces_;
};

struct Reply {
  std::uint64_t id = 0;
  Span<std::uint8_t> bytes;

  /// Nothing if the message is too broken to hold an id.
  static std::optional<Reply> from(Span<std::uint8_t> message);
  Status split(std::string_view& header, Span<std::uint8_t>& tensors) const;
};

/// Parses a header, and turns one that reports an error into that error.
Status read_header(std::string_view header, Json& fields);

/// Reads the replies to steps, parsing a header only when it differs from the last.
class StepReader {
 public:
  Status read(const Reply& reply, const Description& description, Batch& batch);
  void forget() { agents_ = 0; }

 private:
  struct Slot {
    std::size_t offset = 0;
    /// Bytes for each number: 4 for float32, 8 for int64 and 1 for int8.
    std::size_t width = 0;
  };

  Status lay_out(std::string_view header, const Description& description, std::size_t agents);
  Status copy_actions(const std::uint8_t* data, const Description& description, Batch& batch) const;

  std::string header_;
  std::size_t agents_ = 0;
  std::size_t size_ = 0;
  /// The actions, then the state.
  std::vector<Slot> slots_;
};

}  // namespace policy_bridge::detail
