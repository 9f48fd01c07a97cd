#pragma once

#include <atomic>
#include <functional>

#include "batch.hpp"

namespace policy_bridge::detail {

/// Notices play that is valid, but unlike training. Each warning is given once for a policy.
class Warnings {
 public:
  explicit Warnings(std::function<void(const std::string&)> listener)
      : listener_(std::move(listener)) {}

  void warn(const std::string& text) const {
    if (listener_) listener_(text);
  }

  /// Starts again, for a policy that has just been described.
  void watch(const Description& description);
  /// Notes the game time between two decisions. Another thread may call this during a step.
  void note_interval(double seconds);
  void inspect(const Batch& batch, const Description& description);

 private:
  const std::function<void(const std::string&)> listener_;
  std::vector<bool> has_warned_of_mask_, has_warned_of_pixels_;
  bool has_warned_of_interval_ = false;
  std::atomic<double> trained_seconds_{0}, odd_seconds_{0};
  /// How many intervals in a row have differed from training's.
  int odd_intervals_ = 0;
};

}  // namespace policy_bridge::detail
