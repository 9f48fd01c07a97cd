#pragma once

#include "CoreMinimal.h"
#include "Policies/PolicyStateInterface.h"
#include "UObject/Object.h"
#include "policy_bridge/agent.hpp"
#include "PolicyBridgeScholaState.generated.h"

/**
 * One agent's memory and latest actions, which the stepper owns. It has a folder of its own, since the header
 * tool cannot skip a class, and Schola 2.1 lacks this interface.
 */
UCLASS()
class POLICYBRIDGESCHOLA_API UPolicyBridgeScholaState : public UObject, public IPolicyState
{
	GENERATED_BODY()

public:
	virtual void Reset() override { Agent.reset(); }

	virtual bool CopyFrom(const IPolicyState& Other) override
	{
		const UPolicyBridgeScholaState* Source = Cast<UPolicyBridgeScholaState>(Other._getUObject());
		if (Source)
		{
			Agent = Source->Agent;
		}
		return Source != nullptr;
	}

	policy_bridge::Agent Agent;
};
