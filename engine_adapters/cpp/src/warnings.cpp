#include "warnings.hpp"

#include <algorithm>

#include "messages.hpp"

namespace policy_bridge::detail {
namespace {

constexpr double interval_tolerance = 0.1;
/// So that a few slow frames, as a level loads, draw no warning.
constexpr int odd_intervals_to_warn = 5;
/// An image of 0 to 1 may overshoot a little after filtering.
constexpr float brightest_pixel = 2;
constexpr std::size_t pixel_samples = 61;

/// Looks at a few pixels only, so that a step does not pay for the warning.
float brightest(const Bytes& rows) {
  const std::size_t count = rows.size() / sizeof(float);
  float found = 0;
  for (std::size_t i = 0; i < count; i += count / pixel_samples | 1) {
    found = std::max(found, load<float>(rows.data(), i));
  }
  return found;
}

double in_milliseconds(double seconds) { return std::round(seconds * 1e4) / 10; }

}  // namespace

void Warnings::watch(const Description& description) {
  has_warned_of_mask_.assign(description.actions.size(), false);
  has_warned_of_pixels_.assign(description.observations.size(), false);
  has_warned_of_interval_ = false;
  trained_seconds_ = description.decision_seconds;
  odd_seconds_ = 0;
}

void Warnings::note_interval(double seconds) {
  const double trained = trained_seconds_;
  const bool is_odd =
      seconds > 0 && trained > 0 && std::abs(seconds - trained) > interval_tolerance * trained;
  odd_intervals_ = is_odd ? std::min(odd_intervals_ + 1, odd_intervals_to_warn) : 0;
  if (odd_intervals_ == odd_intervals_to_warn) odd_seconds_ = seconds;
}

void Warnings::inspect(const Batch& batch, const Description& description) {
  if (const double seconds = odd_seconds_; seconds > 0 && !has_warned_of_interval_) {
    has_warned_of_interval_ = true;
    warn(join("the policy was trained to decide every ",
              in_milliseconds(description.decision_seconds), " ms of game time, but decides every ",
              in_milliseconds(seconds), " ms. Change the tick rate or the decision period."));
  }
  for (std::size_t i = 0; i < batch.masks.size(); ++i) {
    const ActionInfo& action = description.actions[i];
    if (action.expects_mask && batch.masks[i].empty() && !has_warned_of_mask_[i]) {
      has_warned_of_mask_[i] = true;
      warn(join("action '", action.name, "' was trained with a mask, but got none, so forbidden ",
                "choices may come. Give it before every step."));
    }
  }
  for (std::size_t i = 0; i < batch.observations.size(); ++i) {
    const ObservationInfo& image = description.observations[i];
    if (!image.has_unit_pixels || has_warned_of_pixels_[i]) continue;
    if (const float value = brightest(batch.observations[i]); value > brightest_pixel) {
      has_warned_of_pixels_[i] = true;
      warn(join("observation '", image.name, "': expected pixels from 0 to 1, got ", value,
                ". Divide them by 255."));
    }
  }
}

}  // namespace policy_bridge::detail
