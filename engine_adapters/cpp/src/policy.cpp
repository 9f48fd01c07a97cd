#include "policy_bridge/policy.hpp"

#include "access.hpp"
#include "backend.hpp"
#include "fallback.hpp"
#include "socket.hpp"
#include "spaces.hpp"
#include "warnings.hpp"

namespace policy_bridge {

using namespace detail;

namespace {

constexpr std::uint64_t seed_limit = std::uint64_t{1} << 53;
constexpr std::uint64_t seed_increment = 2783377641436327;

Status closed_status() { return refuse("closed", "the policy has been closed."); }

}  // namespace

class Policy::Impl {
 public:
  Impl(std::unique_ptr<Backend> backend, Options options)
      : backend_(std::move(backend)),
        options_(std::move(options)),
        warnings_(options_.on_warning),
        period_(options_.decision_period) {}

  Status describe(std::chrono::microseconds patience) {
    const Deadline deadline(patience, closed);
    Status status = refresh(deadline);
    while ((status.code == "closed" || status.code == "timeout") && !deadline.has_passed()) {
      pause_for(std::chrono::ceil<std::chrono::milliseconds>(deadline.slice()));
      status = refresh(deadline);
    }
    return closed ? closed_status() : status;
  }

  bool tick(double seconds) {
    seconds_held_ += seconds;
    if (ticks_held_ && ++*ticks_held_ < period_) return false;
    if (ticks_held_) warnings_.note_interval(seconds_held_);
    seconds_held_ = 0;
    ticks_held_ = 0;
    return true;
  }

  Status step(Span<Agent*> agents) {
    if (agents.empty()) return {};
    const Deadline deadline(options_.timeout, closed);
    Status status = closed ? closed_status() : attempt(agents, deadline);
    // A server keeps nothing, so the request may go again to a restarted or reloaded one.
    if ((status.code == "closed" || status.code == "stale_state") && !deadline.has_passed()) {
      status = attempt(agents, deadline);
    }
    if (!status.ok() && closed) status = closed_status();
    return settle(agents, status);
  }

  std::shared_ptr<const Description> description;
  std::optional<std::uint64_t> seed;
  std::atomic<bool> closed{false};
  std::vector<Agent*> pointers;

 private:
  Status refresh(const Deadline& deadline) {
    const Description* before = description.get();
    Status status = backend_->describe(deadline, description);
    if (description.get() == before) return status;
    warnings_.watch(*description);
    if (before) warnings_.warn("the policy has been replaced, so its agents start afresh.");
    const int trained = description->decision_period, chosen = options_.decision_period;
    period_ = chosen > 0 ? chosen : trained;
    if (chosen > 0 && trained > 0 && chosen != trained) {
      warnings_.warn(join("the decision period is ", chosen, ", but the policy was trained with ",
                          trained, ". Set it to 0 to follow the policy."));
    }
    return status;
  }

  /// Stores each agent's own refusal in that agent, and returns a refusal of the whole request.
  Status attempt(Span<Agent*> agents, const Deadline& deadline) {
    for (Agent* agent : agents) Access::status(*agent) = {};
    if (seed && *seed >= seed_limit) {
      return refuse("bad_seed", "seed: expected a number below 2^53, got ", *seed, ".");
    }
    if (Status status = refresh(deadline); !status.ok()) return status;
    if (agents.size() > backend_->capacity()) {
      return refuse("too_large", "the server takes at most ", backend_->capacity(),
                    " of these agents in one request, got ", agents.size(),
                    ". Step them in groups.");
    }
    batch_.clear(*description);
    batch_.seed = seed;
    for (Agent* agent : agents) {
      adopt(*agent);
      Access::status(*agent) = batch_.add(*agent, *description);
    }
    if (batch_.agents > 0) {
      warnings_.inspect(batch_, *description);
      return backend_->step(deadline, *description, batch_);
    }
    // Every agent was refused, so the server may have had the wrong model. Ask again next time.
    backend_->expire_description();
    return {};
  }

  /// Memory and actions that came from another revision mean nothing to this one.
  void adopt(Agent& agent) const {
    std::shared_ptr<const Description>& known = Access::description(Access::actions(agent));
    if (known == description) return;
    if (!known || !fits(*known)) agent.reset();
    known = description;
  }

  /// Sizes are compared too, since a faulty server could give two policies one revision.
  bool fits(const Description& other) const {
    return other.revision == description->revision && other.state_size == description->state_size &&
           action_size(other) == action_size(*description);
  }

  /// Gives each agent its answer or its fallback, and uses up its inputs.
  Status settle(Span<Agent*> agents, const Status& shared) {
    Status first = shared;
    std::size_t row = 0;
    for (Agent* agent : agents) {
      Status& status = Access::status(*agent);
      if (!shared.ok()) status = shared;
      if (status.ok()) {
        deliver(row++, *agent);
      } else {
        if (first.ok()) first = status;
        take_fallback(*agent);
      }
      for (Input& input : Access::observations(*agent)) input.given = false;
      for (Input& input : Access::masks(*agent)) input.given = false;
    }
    if (seed && row > 0) seed = (*seed + seed_increment) % seed_limit;
    return first;
  }

  void deliver(std::size_t row, Agent& agent) const {
    const auto take = [&](const std::vector<float>& rows, std::vector<float>& values) {
      const std::size_t size = rows.size() / batch_.agents;
      values.assign(rows.data() + row * size, rows.data() + (row + 1) * size);
    };
    take(batch_.actions, Access::values(Access::actions(agent)));
    take(batch_.state, Access::state(agent));
  }

  void take_fallback(Agent& agent) const {
    if (!description) return Access::values(Access::actions(agent)).clear();
    adopt(agent);
    fall_back(agent, *description, options_.fallback);
  }

  const std::unique_ptr<Backend> backend_;
  const Options options_;
  Warnings warnings_;
  Batch batch_;
  std::atomic<int> period_;
  std::optional<int> ticks_held_;
  double seconds_held_ = 0;
};

Policy::Policy(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Policy::Policy(Policy&&) noexcept = default;
Policy& Policy::operator=(Policy&&) noexcept = default;
Policy::~Policy() = default;

Policy Policy::connect(Server server, Options options) {
  return Policy(std::make_unique<Impl>(remote_backend(server), std::move(options)));
}

Policy Policy::from_code(CompiledCode code, Options options) {
  return Policy(std::make_unique<Impl>(compiled_backend(std::move(code)), std::move(options)));
}

Status Policy::describe(std::chrono::microseconds patience) { return impl_->describe(patience); }

std::shared_ptr<const Description> Policy::description() const { return impl_->description; }

bool Policy::tick() { return impl_->tick(0); }

bool Policy::tick(double seconds) { return impl_->tick(seconds); }

Status Policy::step(Span<Agent*> agents) { return impl_->step(agents); }

Status Policy::step(std::vector<Agent>& agents) {
  impl_->pointers.clear();
  for (Agent& agent : agents) impl_->pointers.push_back(&agent);
  return impl_->step(impl_->pointers);
}

Status Policy::step(Agent& agent) {
  Agent* const one[] = {&agent};
  return impl_->step(one);
}

void Policy::set_seed(std::optional<std::uint64_t> seed) { impl_->seed = seed; }

void Policy::close() { impl_->closed = true; }

}  // namespace policy_bridge
