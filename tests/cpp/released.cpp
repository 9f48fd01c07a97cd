// Steps two agents three times through a header that the first release compiled, and prints the last actions.

#include <cstdio>
#include <policy_bridge/policy.hpp>

#include "old.policy.hpp"

int main() {
  policy_bridge::Policy policy = policy_bridge::Policy::compiled<OldPolicy>();
  std::vector<policy_bridge::Agent> agents(2);
  if (!policy.describe({}).ok()) return 1;
  for (int step = 0; step < 3; ++step) {
    for (const policy_bridge::ObservationInfo& info : policy.description()->observations) {
      agents[0].observe(info.name, std::vector<float>(info.space.size, 0.5f));
      agents[1].observe(info.name, std::vector<float>(info.space.size, -1));
    }
    if (!policy.step(agents).ok()) return 1;
  }
  for (const policy_bridge::Agent& agent : agents) {
    for (const policy_bridge::ActionInfo& action : agent.actions().list()) {
      for (const float value : agent.actions()[action.name]) std::printf("%.9g\n", value);
    }
  }
}
