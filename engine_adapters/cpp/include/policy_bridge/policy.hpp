#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "policy_bridge/agent.hpp"
#include "policy_bridge/compiled_code.hpp"

namespace policy_bridge {

/// Where a policy is served.
struct Server {
  std::string address = "tcp://127.0.0.1:5577";
  /// Which of the server's policies; may be empty if it has only one.
  std::string policy{};
  std::string token{};
  /// A larger reply is refused unread.
  std::size_t max_reply_bytes = std::size_t{256} << 20;
  /// For a server that the game starts: called on the stepping thread before each attempt to
  /// connect, to set the address or to say why there is none.
  std::function<Status(std::string& address)> locate{};
};

/// What an agent does when its step fails. Neither is ever a masked choice.
enum class Fallback {
  /// Its last actions, or the neutral ones if it has none.
  hold,
  /// The value nearest to zero that bounds and masks allow.
  neutral,
};

struct Options {
  /// The longest that a step waits for a server, connecting included.
  std::chrono::microseconds timeout = std::chrono::milliseconds(10);
  Fallback fallback = Fallback::hold;
  /// Ticks from one decision to the next. 0 takes the policy's own period, or else 1.
  int decision_period = 0;
  /// Hears of a replaced policy, and of timing, masks or pixels that differ from training, on the
  /// stepping thread.
  std::function<void(const std::string&)> on_warning{};
};

/// A policy, served or compiled. It starts no thread.
///
/// One thread at a time may use it, except that another may call tick() and close() during a step.
class POLICY_BRIDGE_EXPORT Policy {
 public:
  /// Returns at once. Each step connects, or reconnects, as far as its deadline allows.
  static Policy connect(Server server, Options options = {});

  /// Runs the class that `policy-bridge compile --to cpp` wrote, in this process.
  template <class Compiled>
  static Policy compiled(Options options = {}) {
    return from_code(detail::code_of<Compiled>(), std::move(options));
  }

  Policy(Policy&&) noexcept;
  Policy& operator=(Policy&&) noexcept;
  ~Policy();

  /// Waits up to `patience` for the server to come up and describe the policy. Optional.
  Status describe(std::chrono::microseconds patience);

  /// The latest description, or null if there has been none.
  std::shared_ptr<const Description> description() const;

  /// Counts a tick of the game. True for the first, and then once in each decision period.
  [[nodiscard]] bool tick();
  /// The same for a tick of `seconds` of game time, with a warning if decisions come at another
  /// rate than in training.
  [[nodiscard]] bool tick(double seconds);

  /// Decides for all of `agents` in one request, and returns the first refusal, if any.
  ///
  /// A refused agent takes the fallback and keeps its memory; bad input from one does not stop the
  /// others. Nothing is allocated while steps succeed with the same number of agents and masks.
  Status step(Span<Agent*> agents);
  Status step(std::vector<Agent>& agents);
  Status step(Agent& agent);

  /// With a seed, below 2^53, actions are drawn from the trainer's distribution, and the seed moves
  /// on after each step. Without one, they are deterministic.
  void set_seed(std::optional<std::uint64_t> seed);

  /// Makes a waiting call return within 20 ms. It and all later ones fail with the code "closed".
  void close();

 private:
  class Impl;

  explicit Policy(std::unique_ptr<Impl> impl);
  static Policy from_code(detail::CompiledCode code, Options options);

  std::unique_ptr<Impl> impl_;
};

}  // namespace policy_bridge
