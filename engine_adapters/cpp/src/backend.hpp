#pragma once

#include "batch.hpp"
#include "deadline.hpp"
#include "policy_bridge/policy.hpp"

namespace policy_bridge::detail {

/// Whatever answers a Policy's steps: a server or compiled code.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Brings `description` up to date. The pointer changes only when the policy has.
  virtual Status describe(const Deadline& deadline,
                          std::shared_ptr<const Description>& description) = 0;
  /// Makes the next describe() ask the server again.
  virtual void expire_description() {}
  /// The most agents in one step of the described policy.
  virtual std::size_t capacity() const { return SIZE_MAX; }
  /// Fills the batch's actions, and replaces its state.
  virtual Status step(const Deadline& deadline, const Description& description, Batch& batch) = 0;
};

std::unique_ptr<Backend> remote_backend(const Server& server);
std::unique_ptr<Backend> compiled_backend(CompiledCode code);

}  // namespace policy_bridge::detail
