#pragma once

#include "CoreMinimal.h"
#include "PolicyBridge.h"
#include "PolicyBridgeSettings.h"
#include "Tasks/Task.h"
#include "UObject/WeakObjectPtrTemplates.h"

class UPolicyBridgeComponent;

/** The components of a world that have the same settings, and so decide in one request. */
class FPolicyBridgeCrowd
{
public:
	explicit FPolicyBridgeCrowd(const FPolicyBridgeSettings& InSettings);
	~FPolicyBridgeCrowd();

	const FPolicyBridgeSettings Settings;

	void Join(UPolicyBridgeComponent* Component);

	/** Counts a frame of game time, and starts a decision if one is due and the last has been delivered. */
	void Decide(float DeltaSeconds);

	/** Delivers the decision, if it has been made. */
	void Deliver();

private:
	struct FSeat
	{
		TWeakObjectPtr<UPolicyBridgeComponent> Component;
		TSharedPtr<policy_bridge::Agent> Agent;
	};

	TArray<TWeakObjectPtr<UPolicyBridgeComponent>> Members;
	FPolicyBridgeReporter Reporter;
	bool bDue = false;

	// While the task runs, only it touches these, except through the policy's tick and close.
	policy_bridge::Policy Policy;
	TArray<FSeat> Seats;
	std::vector<policy_bridge::Agent*> Agents;
	policy_bridge::Status Outcome;
	UE::Tasks::FTask Task;
};
