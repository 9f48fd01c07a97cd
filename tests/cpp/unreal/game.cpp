// Plays one scene, by name, through the Unreal plugin, and prints what its actors are told.

#include "PolicyBridgeComponent.h"
#include "PolicyBridgeSubsystem.h"
#include "adder.h"

using Actor = std::unique_ptr<UPolicyBridgeComponent>;

Actor Spawn() {
  auto Spawned = std::make_unique<UPolicyBridgeComponent>();
  Spawned->Settings.Address = "no server";
  Spawned->Settings.bWaitForActions = true;
  static_cast<UActorComponent*>(Spawned.get())->BeginPlay();
  return Spawned;
}

Actor SpawnAdder(float X) {
  Actor Spawned = Spawn();
  UPolicyBridgeComponent* Self = Spawned.get();
  Self->OnObserve.Listener = [=] { Self->SetObservation("x", {X}); };
  Self->OnActions.Listener = [=] { std::printf("%g\n", Self->GetAction("total")[0]); };
  // The engine runs an actor's own Begin Play after its components', and it may change the settings.
  Self->Settings.PolicyName = "adder";
  return Spawned;
}

void EndFrame(float Seconds = 0.02f) { FWorldDelegates::OnWorldPostActorTick.Broadcast(&TheWorld, LEVELTICK_All, Seconds); }
void BeginFrame() { FWorldDelegates::OnWorldPreActorTick.Broadcast(&TheWorld, LEVELTICK_All, 0); }

void PlayAdders(const std::string& Scene) {
  FPolicyBridge::RegisterCompiled<Adder>("adder");
  Actor First = SpawnAdder(1), Second = SpawnAdder(10);
  if (Scene == "stillborn") First.reset();
  for (int Frame = 0; Frame < (Scene.ends_with("rate") ? 12 : 3); ++Frame) {
    EndFrame(Scene == "double_rate" ? 0.01f : Scene == "hitch_at_the_right_rate" && Frame < 4 ? 0.4f : 0.02f);
    if (Frame == 1 && Scene == "reset") First->ResetMemory();
    if (Frame == 1 && Scene == "destroyed") First.reset();
    BeginFrame();
  }
  EndFrame();
}

/// Two actors of the sample policy `mixed` play until they have an answer, or a refusal that will last.
void PlayModel(const std::string& Scene, const char* Model, int64 Seed) {
  Actor Actors[] = {Spawn(), Spawn()};
  int Answers = 0;
  bool bHasFailed = false;
  for (const Actor& Each : Actors) {
    UPolicyBridgeComponent* Self = Each.get();
    Self->Settings.ModelPath.FilePath = Model;
    Self->Settings.TimeoutMilliseconds = 30000;
    Self->Settings.bUseCompiledInEditor = Scene == "compiled";
    Self->Settings.Seed = Seed;
    Self->OnObserve.Listener = [=] {
      Self->SetObservation("coin", {0.1f, 0});
      Self->SetObservation("velocity", {0, 0});
    };
    Self->OnFailed.Listener = [&](const FString& Code, const FString&) {
      bHasFailed = true;
      Answers += Code.Text != "closed";
    };
    Self->OnActions.Listener = [&, Self] {
      if (bHasFailed) return;
      std::printf("move %.9g %.9g\n", Self->GetAction("move")[0], Self->GetAction("move")[1]);
      ++Answers;
    };
  }
  for (const int Wanted : {2, 4}) {
    while (Answers < Wanted) {
      bHasFailed = false;
      EndFrame();
      BeginFrame();
      if (bHasFailed) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    if (Scene == "killed" && Wanted == 2) {
      kill(FMonitoredProcess::Launched.at(0), SIGKILL);
      while (kill(FMonitoredProcess::Launched[0], 0) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  std::printf("servers %zu\n", FMonitoredProcess::Launched.size());
}

int main(int Count, char** Arguments) {
  UPolicyBridgeSubsystem Subsystem;
  FSubsystemCollectionBase Collection;
  Subsystem.Initialize(Collection);
  TheWorld.Subsystem = &Subsystem;
  Count > 2 ? PlayModel(Arguments[1], Arguments[2], std::atoll(Arguments[3])) : PlayAdders(Arguments[1]);
  Subsystem.Deinitialize();
  for (const pid_t Server : FMonitoredProcess::Launched) {
    if (kill(Server, 0) == 0) return std::puts("a server outlived the game"), 1;
  }
}
