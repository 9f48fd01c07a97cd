#pragma once

#include <atomic>

#include "CoreMinimal.h"
#include "HAL/CriticalSection.h"
#include "Policies/PolicyInterface.h"
#include "PolicyBridge.h"
#include "PolicyBridgeSettings.h"
#include "UObject/Object.h"
#include "PolicyBridgeScholaPolicy.generated.h"

/**
 * Takes the place of Schola's NNE Policy, under the same stepper, sensors and actuators, which set the pace and the
 * thread. An agent's memory lies in the state that Think is given. Schola 2.1 gives none, so there it goes by list position.
 */
UCLASS(BlueprintType, EditInlineNew, DefaultToInstanced)
class POLICYBRIDGESCHOLA_API UPolicyBridgeScholaPolicy : public UObject, public IPolicy
{
	GENERATED_BODY()

public:
	using FPoints = TArray<TInstancedStruct<FPoint>>;

	/** Read by Init. Decision Period and Wait For Actions are the stepper's business, and do nothing here. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy Bridge", meta = (ExposeOnSpawn = true))
	FPolicyBridgeSettings Settings;

	/** Returns at once. Think connects, and reports any difference between these spaces and the policy's. */
	UFUNCTION(BlueprintCallable, Category = "Policy Bridge")
	virtual bool Init(const FInteractionDefinition& InPolicyDefinition) override;

	// These return true if there are actions, which past the deadline are the fallback.
	// The module's rules count the states that Schola's Think takes.
#if POLICY_BRIDGE_SCHOLA_STATES == 0
	virtual bool Think(const TInstancedStruct<FPoint>& InObservations, TInstancedStruct<FPoint>& OutAction) override;
	virtual bool BatchedThink(const FPoints& InObservations, FPoints& OutActions) override;
#elif POLICY_BRIDGE_SCHOLA_STATES == 1
	using FState = TScriptInterface<IPolicyState>;
	virtual bool Think(const TInstancedStruct<FPoint>& InObservations, const FState& InOutState, TInstancedStruct<FPoint>& OutAction) override;
	virtual bool BatchedThink(const FPoints& InObservations, const TArray<FState>& InOutStates, FPoints& OutActions) override;
	virtual bool CreateInitialState(FState& OutState) const override;
#else
	using FState = TScriptInterface<IPolicyState>;
	virtual bool Think(const TInstancedStruct<FPoint>& InObservations, const FState& InState, TInstancedStruct<FPoint>& OutAction, FState& OutState) override;
	virtual bool BatchedThink(const FPoints& InObservations, const TArray<FState>& InStates, FPoints& OutActions, TArray<FState>& OutStates) override;
	virtual bool CreateInitialState(UObject* InOuter, FState& OutState) const override;
#endif

	virtual bool IsInferenceBusy() const override { return bBusy; }

	/** For Schola 2.1, which has no such call: starts a new episode for the agent at this place in the stepper's list. */
	UFUNCTION(BlueprintCallable, Category = "Policy Bridge")
	void ResetMemory(int32 AgentIndex);

private:
#if POLICY_BRIDGE_SCHOLA_STATES
	bool DecideWithStates(const FPoints& Observations, const TArray<FState>& Before, FPoints& Actions, const TArray<FState>& After);
#endif
	/** Steps Agents, and logs a refusal. The caller holds the mutex. */
	bool Decide(const FPoints& Observations, FPoints& Actions);
	policy_bridge::Status Step(const FPoints& Observations, FPoints& Actions, bool& bOutHasActions);

	UPROPERTY()
	FInteractionDefinition Definition;

	/** A pipelined stepper thinks on a worker, while the game thread may call Init or ResetMemory. */
	FCriticalSection Mutex;
	std::atomic<bool> bBusy{false};
	std::optional<policy_bridge::Policy> Policy;
	std::vector<policy_bridge::Agent> Agents;
	FPolicyBridgeReporter Reporter;
};
