#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace policy_bridge::detail {

/// The functions of a class that `policy-bridge compile --to cpp` wrote.
struct CompiledCode {
  std::string description;
  std::function<const char*(std::size_t, const float*, const bool*, float*, std::int64_t, float*)>
      step_crowd;
  const char* (*error_code)(const char* message) = nullptr;
  /// In place of those two, for a class from a release that had no crowds.
  std::function<const char*(const float*, const bool*, float*, float*)> step;
};

template <class Compiled, class = void>
inline constexpr bool steps_crowds = false;
template <class Compiled>
inline constexpr bool steps_crowds<Compiled, std::void_t<decltype(&Compiled::step_crowd)>> = true;

template <class Compiled>
CompiledCode code_of() {
  CompiledCode code;
  code.description = Compiled::description();
  if constexpr (steps_crowds<Compiled>) {
    code.error_code = &Compiled::error_code;
    code.step_crowd = [workspace = std::vector<unsigned char>(Compiled::workspace_size)](
                          auto... arguments) mutable {
      return Compiled::step_crowd(workspace.data(), arguments...);
    };
  } else {
    code.step = [instance = std::make_shared<Compiled>()](auto... buffers) {
      return instance->step(buffers...);
    };
  }
  return code;
}

}  // namespace policy_bridge::detail
