#include "PolicyBridgeScholaPolicy.h"

#include "Misc/ScopeLock.h"
#include "Modules/ModuleManager.h"
#include "PolicyBridgePoints.h"

#if POLICY_BRIDGE_SCHOLA_STATES
#include "PolicyBridgeScholaState.h"
#include "UObject/Package.h"
#endif

IMPLEMENT_MODULE(FDefaultModuleImpl, PolicyBridgeSchola)

namespace
{
	bool TakeOnly(TArray<TInstancedStruct<FPoint>>& Actions, TInstancedStruct<FPoint>& OutAction)
	{
		OutAction = MoveTemp(Actions[0]);
		return true;
	}
}

bool UPolicyBridgeScholaPolicy::Init(const FInteractionDefinition& InPolicyDefinition)
{
	const FScopeLock Lock(&Mutex);
	Definition = InPolicyDefinition;
	Policy = FPolicyBridge::Open(Settings);
	Agents.clear();
	return true;
}

#if POLICY_BRIDGE_SCHOLA_STATES == 0

bool UPolicyBridgeScholaPolicy::Think(const TInstancedStruct<FPoint>& InObservations, TInstancedStruct<FPoint>& OutAction)
{
	FPoints Actions;
	return BatchedThink({InObservations}, Actions) && TakeOnly(Actions, OutAction);
}

bool UPolicyBridgeScholaPolicy::BatchedThink(const FPoints& InObservations, FPoints& OutActions)
{
	const FScopeLock Lock(&Mutex);
	Agents.resize(InObservations.Num());
	return Decide(InObservations, OutActions);
}

void UPolicyBridgeScholaPolicy::ResetMemory(const int32 AgentIndex)
{
	const FScopeLock Lock(&Mutex);
	if (AgentIndex >= 0 && AgentIndex < static_cast<int32>(Agents.size()))
	{
		Agents[AgentIndex].reset();
	}
}

#else

#if POLICY_BRIDGE_SCHOLA_STATES == 1

bool UPolicyBridgeScholaPolicy::Think(const TInstancedStruct<FPoint>& InObservations, const FState& InOutState, TInstancedStruct<FPoint>& OutAction)
{
	FPoints Actions;
	return BatchedThink({InObservations}, {InOutState}, Actions) && TakeOnly(Actions, OutAction);
}

bool UPolicyBridgeScholaPolicy::BatchedThink(const FPoints& InObservations, const TArray<FState>& InOutStates, FPoints& OutActions)
{
	return DecideWithStates(InObservations, InOutStates, OutActions, InOutStates);
}

bool UPolicyBridgeScholaPolicy::CreateInitialState(FState& OutState) const
{
	OutState = NewObject<UPolicyBridgeScholaState>(GetTransientPackage());
	return true;
}

#else

bool UPolicyBridgeScholaPolicy::Think(const TInstancedStruct<FPoint>& InObservations, const FState& InState, TInstancedStruct<FPoint>& OutAction, FState& OutState)
{
	FPoints Actions;
	return DecideWithStates({InObservations}, {InState}, Actions, {OutState}) && TakeOnly(Actions, OutAction);
}

bool UPolicyBridgeScholaPolicy::BatchedThink(const FPoints& InObservations, const TArray<FState>& InStates, FPoints& OutActions, TArray<FState>& OutStates)
{
	return DecideWithStates(InObservations, InStates, OutActions, OutStates);
}

bool UPolicyBridgeScholaPolicy::CreateInitialState(UObject* InOuter, FState& OutState) const
{
	OutState = NewObject<UPolicyBridgeScholaState>(InOuter);
	return true;
}

#endif

void UPolicyBridgeScholaPolicy::ResetMemory(int32)
{
	UE_LOG(LogPolicyBridge, Error, TEXT("In this version of Schola the stepper owns the memory. Call its Reset Agent State."));
}

bool UPolicyBridgeScholaPolicy::DecideWithStates(const FPoints& Observations, const TArray<FState>& Before, FPoints& Actions, const TArray<FState>& After)
{
	const auto Ours = [](const FState& State) { return Cast<UPolicyBridgeScholaState>(State.GetObject()); };
	const FScopeLock Lock(&Mutex);
	const int32 Count = Observations.Num();
	// Copies are stepped, since a Think that fails must leave every state as it was.
	Agents.resize(Count);
	for (int32 Index = 0; Index < Count; ++Index)
	{
		if (Before.Num() != Count || After.Num() != Count || !Ours(Before[Index]) || !Ours(After[Index]))
		{
			Reporter.Report({"bad_state", "expected a state from this policy's CreateInitialState for each agent, got others."});
			return false;
		}
		Agents[Index] = Ours(Before[Index])->Agent;
	}
	if (!Decide(Observations, Actions))
	{
		return false;
	}
	for (int32 Index = 0; Index < Count; ++Index)
	{
#if POLICY_BRIDGE_SCHOLA_STATES == 1
		After[Index]->NotifyStateUpdate();
#endif
		std::swap(Ours(After[Index])->Agent, Agents[Index]);
	}
	return true;
}

#endif

bool UPolicyBridgeScholaPolicy::Decide(const FPoints& Observations, FPoints& Actions)
{
	bool bHasActions = false;
	bBusy = true;
	Reporter.Report(Step(Observations, Actions, bHasActions));
	bBusy = false;
	return bHasActions;
}

policy_bridge::Status UPolicyBridgeScholaPolicy::Step(const FPoints& Observations, FPoints& Actions, bool& bOutHasActions)
{
	if (!Policy)
	{
		return {"bad_input", "the policy has no spaces. Call Init before Think."};
	}
	// A bare point takes its name from the description, so that must come first.
	if (!Policy->description())
	{
		if (policy_bridge::Status Status = Policy->describe(std::chrono::milliseconds(Settings.TimeoutMilliseconds)); !Status.ok())
		{
			return Status;
		}
	}
	for (int32 Index = 0; Index < Observations.Num(); ++Index)
	{
		PolicyBridgePoints::Observe(Observations[Index], *Policy->description(), Agents[Index]);
	}
	const policy_bridge::Status Outcome = Policy->step(Agents);
	Actions.SetNum(Observations.Num());
	for (int32 Index = 0; Index < Actions.Num(); ++Index)
	{
		if (policy_bridge::Status Status = PolicyBridgePoints::Act(Agents[Index].actions(), Definition.ActionSpaceDefn, Actions[Index]); !Status.ok())
		{
			return Status;
		}
	}
	bOutHasActions = true;
	return Outcome;
}
