#include "backend.hpp"
#include "connection.hpp"
#include "spaces.hpp"
#include "wire.hpp"

namespace policy_bridge::detail {
namespace {

constexpr std::size_t max_request_bytes = std::size_t{1} << 30;

class Remote final : public Backend {
 public:
  explicit Remote(const Server& server) : connection_(server), writer_(server) {}

  Status describe(const Deadline& deadline,
                  std::shared_ptr<const Description>& description) override {
    if (described_on_ == connection_.serial()) return {};
    // An answer that missed an earlier deadline is still good, so the question keeps its id.
    const bool is_new = asked_on_ != connection_.serial();
    if (is_new || Clock::now() > ask_again_at_) {
      if (is_new) ++id_;
      Status status = connection_.send(writer_.describe(id_), deadline);
      if (!status.ok()) return status;
      asked_on_ = connection_.serial();
      ask_again_at_ = Clock::now() + std::chrono::seconds(2);
    }
    Reply reply;
    if (Status status = await(deadline, reply); !status.ok()) return status;
    asked_on_ = 0;
    Status status = adopt(reply, description);
    if (status.ok()) described_on_ = connection_.serial();
    return with_address(std::move(status));
  }

  void expire_description() override { described_on_ = 0; }

  std::size_t capacity() const override { return capacity_; }

  Status step(const Deadline& deadline, const Description& description, Batch& batch) override {
    Reply reply;
    Status status = connection_.send(writer_.step(++id_, batch, description), deadline);
    if (status.ok()) status = await(deadline, reply);
    if (!status.ok()) return status;
    status = reader_.read(reply, description, batch);
    if (status.code == "stale_state") expire_description();
    return with_address(std::move(status));
  }

 private:
  /// Waits for the reply to the latest request, and drops all others.
  Status await(const Deadline& deadline, Reply& reply) {
    do {
      Span<std::uint8_t> message;
      if (Status status = connection_.receive(message, deadline); !status.ok()) return status;
      const std::optional<Reply> readable = Reply::from(message);
      if (!readable)
        return with_address(refuse("bad_reply", "it is not in the binary encoding, version 1"));
      reply = *readable;
    } while (reply.id != id_);
    return {};
  }

  Status adopt(const Reply& reply, std::shared_ptr<const Description>& description) {
    std::string_view header;
    Span<std::uint8_t> tensors;
    Json fields;
    Status status = reply.split(header, tensors);
    if (status.ok()) status = read_header(header, fields);
    if (!status.ok()) return status;
    auto fresh = std::make_shared<Description>();
    status = read_description(fields["policy"], *fresh);
    if (!status.ok()) return {"bad_reply", status.message};
    if (!description || description->revision != fresh->revision) description = std::move(fresh);
    reader_.forget();
    capacity_ = capacity_within(fields["limits"], *description);
    return {};
  }

  // A server hangs up on an oversized request with no reply, so the client must count first.
  std::size_t capacity_within(const Json& limits, const Description& description) const {
    const auto limit = [&](const char* name) -> std::uint64_t {
      return limits[name].count(1, max_request_bytes).value_or(max_request_bytes);
    };
    const std::uint64_t bytes = limit("message_bytes");
    const std::uint64_t room = bytes - std::min(bytes, writer_.overhead(description));
    return static_cast<std::size_t>(
        std::min(limit("agents"), room / RequestWriter::bytes_per_agent(description)));
  }

  /// Adds the server's address to the message about a bad reply.
  Status with_address(Status status) const {
    if (status.code == "bad_reply") {
      status.message =
          join("a reply from ", connection_.address(), " is malformed: ", status.message, ".");
    }
    return status;
  }

  Connection connection_;
  RequestWriter writer_;
  StepReader reader_;
  std::uint64_t id_ = 0;
  /// The serials of the connections on which we have a description, and have asked for one.
  std::uint64_t described_on_ = 0, asked_on_ = 0;
  Clock::time_point ask_again_at_;
  std::size_t capacity_ = 0;
};

}  // namespace

std::unique_ptr<Backend> remote_backend(const Server& server) {
  return std::make_unique<Remote>(server);
}

}  // namespace policy_bridge::detail
