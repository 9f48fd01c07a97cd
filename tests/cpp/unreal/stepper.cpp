// Drives the Schola companion as a stepper does, and prints each agent's action.

#include "schola.h"

#include "PolicyBridgePoints.cpp"
#include "PolicyBridgeScholaPolicy.cpp"
#include "adder.h"

struct Stepper {
  UPolicyBridgeScholaPolicy Policy;
  TArray<IPolicy::Point> Observations;
#if POLICY_BRIDGE_SCHOLA_STATES
  TArray<IPolicy::Memory> States, NextStates;
#endif

  void Init(const char* Action) {
    FInteractionDefinition Definition;
    Definition.ActionSpaceDefn.InitializeAs<FDictSpace>();
    Definition.ActionSpaceDefn.GetMutable<FDictSpace>().Spaces.Add(Action).InitializeAs<FBoxSpace>();
    Policy.Init(Definition);
  }

  void Add(float X) {
    Observations.emplace_back().InitializeAs<FBoxPoint>(TArray<float>{X});
#if POLICY_BRIDGE_SCHOLA_STATES == 1
    Policy.CreateInitialState(States.emplace_back());
    NextStates = States;
#elif POLICY_BRIDGE_SCHOLA_STATES == 2
    Policy.CreateInitialState(nullptr, States.emplace_back());
    Policy.CreateInitialState(nullptr, NextStates.emplace_back());
#endif
  }

  void Step() {
    TArray<IPolicy::Point> Actions;
#if POLICY_BRIDGE_SCHOLA_STATES == 0
    if (!Policy.BatchedThink(Observations, Actions)) return;
#elif POLICY_BRIDGE_SCHOLA_STATES == 1
    if (!Policy.BatchedThink(Observations, States, Actions)) return;
#else
    if (!Policy.BatchedThink(Observations, States, Actions, NextStates)) return;
    std::swap(States, NextStates);
#endif
    for (const IPolicy::Point& Action : Actions) {
      std::printf("%g\n", Action.GetPtr<FDictPoint>()->Points.front().Value.GetPtr<FBoxPoint>()->Values[0]);
    }
  }
};

int main(int, char** Arguments) {
  const std::string Scene = Arguments[1];
  FPolicyBridge::RegisterCompiled<Adder>();
  Stepper Game;
  Game.Init("total");
  Game.Add(1);
  Game.Add(10);
  Game.Step();
#if POLICY_BRIDGE_SCHOLA_STATES
  if (Scene == "reset") Game.States[0]->Reset();
  if (Scene == "copied") Game.States[0]->CopyFrom(*Game.States[1].Interface);
  if (Scene == "removed") {
    Game.Observations.erase(Game.Observations.begin());
    Game.States.erase(Game.States.begin());
    Game.NextStates.erase(Game.NextStates.begin());
  }
  if (Scene == "failed") {
    Game.Init("absent");
    Game.Step();
    Game.Init("total");
  }
#else
  if (Scene == "reset") Game.Policy.ResetMemory(0);
#endif
  Game.Step();
}
