#include "backend.hpp"
#include "spaces.hpp"

namespace policy_bridge::detail {
namespace {

class Compiled final : public Backend {
 public:
  explicit Compiled(CompiledCode code) : code_(std::move(code)) {
    const Status status =
        read_description(parse_json(code_.description).value_or(Json()), *description_);
    if (!status.ok()) {
      fault_ =
          refuse("bad_input", "the compiled policy's description is malformed: ", status.message,
                 ". Run `policy-bridge compile` again.");
    }
    for (const ObservationInfo& info : description_->observations) inputs_ += info.space.size;
    for (const ActionInfo& action : description_->actions) choices_ += action.mask_size;
  }

  Status describe(const Deadline&, std::shared_ptr<const Description>& description) override {
    if (fault_.ok() && !description) description = description_;
    return fault_;
  }

  Status step(const Deadline&, const Description& description, Batch& batch) override {
    batch.actions.resize(batch.agents * action_size(description));
    if (!code_.step_crowd) return step_one_by_one(batch);
    const std::int64_t seed = batch.seed ? static_cast<std::int64_t>(*batch.seed) : -1;
    const char* error = code_.step_crowd(batch.agents, observations_of(batch), masks_of(batch),
                                         batch.state.data(), seed, batch.actions.data());
    return error ? refuse(code_.error_code(error), error) : Status{};
  }

 private:
  Status step_one_by_one(Batch& batch) {
    if (batch.seed) {
      return refuse("cannot_sample",
                    "this class was compiled by an earlier release, and is deterministic. Run "
                    "`policy-bridge compile` again, or give no seed.");
    }
    const float* observations = observations_of(batch);
    const bool* masks = masks_of(batch);
    const std::size_t outputs = action_size(*description_);
    for (std::size_t agent = 0; agent < batch.agents; ++agent) {
      const char* error =
          code_.step(observations + agent * inputs_, masks ? masks + agent * choices_ : nullptr,
                     batch.state.data() + agent * description_->state_size,
                     batch.actions.data() + agent * outputs);
      if (error) return refuse("bad_output", error);
    }
    return {};
  }

  /// A batch has an array for each observation, and compiled code takes a row for each agent.
  const float* observations_of(const Batch& batch) {
    observations_.resize(batch.agents * inputs_);
    float* first = observations_.data();
    for (std::size_t index = 0; index < batch.observations.size(); ++index) {
      const Space& space = description_->observations[index].space;
      const Dtype dtype = travelling_dtype(space);
      for (std::size_t agent = 0; agent < batch.agents; ++agent) {
        const std::uint8_t* given =
            batch.observations[index].data() + agent * space.size * size_of(dtype);
        float* row = first + agent * inputs_;
        if (dtype == Dtype::float32) {
          std::memcpy(row, given, space.size * sizeof(float));
        } else if (dtype == Dtype::uint8) {
          std::copy(given, given + space.size, row);
        } else {
          for (std::size_t i = 0; i < space.size; ++i) {
            row[i] = static_cast<float>(load<std::int64_t>(given, i));
          }
        }
      }
      first += space.size;
    }
    return observations_.data();
  }

  /// Null if no agent has a mask.
  const bool* masks_of(const Batch& batch) {
    const auto is_empty = [](const Bytes& rows) { return rows.empty(); };
    if (std::all_of(batch.masks.begin(), batch.masks.end(), is_empty)) return nullptr;
    if (masked_agents_ < batch.agents) {
      masked_agents_ = batch.agents;
      allowed_ = std::make_unique<bool[]>(masked_agents_ * choices_);
    }
    bool* flag = allowed_.get();
    for (std::size_t agent = 0; agent < batch.agents; ++agent) {
      for (std::size_t index = 0; index < batch.masks.size(); ++index) {
        const Bytes& rows = batch.masks[index];
        const std::size_t size = description_->actions[index].mask_size;
        for (std::size_t i = 0; i < size; ++i) *flag++ = rows.empty() || rows[agent * size + i];
      }
    }
    return allowed_.get();
  }

  const CompiledCode code_;
  const std::shared_ptr<Description> description_ = std::make_shared<Description>();
  Status fault_;
  /// The widths of one agent's observations and masks.
  std::size_t inputs_ = 0, choices_ = 0;
  std::vector<float> observations_;
  /// Not a std::vector<bool>, which packs bits.
  std::unique_ptr<bool[]> allowed_;
  std::size_t masked_agents_ = 0;
};

}  // namespace

std::unique_ptr<Backend> compiled_backend(CompiledCode code) {
  return std::make_unique<Compiled>(std::move(code));
}

}  // namespace policy_bridge::detail
