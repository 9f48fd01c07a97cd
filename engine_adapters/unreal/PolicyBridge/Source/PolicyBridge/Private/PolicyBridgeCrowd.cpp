#include "PolicyBridgeCrowd.h"

#include "PolicyBridgeComponent.h"

namespace
{
	bool IsPlaying(const TWeakObjectPtr<UPolicyBridgeComponent>& Component)
	{
		return Component.IsValid() && Component->HasBegunPlay() && Component->IsActive();
	}
}

FPolicyBridgeCrowd::FPolicyBridgeCrowd(const FPolicyBridgeSettings& InSettings)
	: Settings(InSettings)
	, Policy(FPolicyBridge::Open(InSettings))
{
}

FPolicyBridgeCrowd::~FPolicyBridgeCrowd()
{
	Policy.close();
	Task.Wait();
}

void FPolicyBridgeCrowd::Join(UPolicyBridgeComponent* Component)
{
	Members.Add(Component);
}

void FPolicyBridgeCrowd::Decide(const float DeltaSeconds)
{
	bDue |= Policy.tick(DeltaSeconds);
	if (!bDue || !Agents.empty())
	{
		return;
	}
	bDue = false;
	Members.RemoveAll([](const TWeakObjectPtr<UPolicyBridgeComponent>& Component) { return !Component.IsValid(); });
	for (const TWeakObjectPtr<UPolicyBridgeComponent>& Member : Members)
	{
		if (IsPlaying(Member))
		{
			Member->OnObserve.Broadcast();
		}
		// Asked again, because the event may have destroyed the actor.
		if (IsPlaying(Member))
		{
			Seats.Add(FSeat{Member, Member->Prepare()});
			Agents.push_back(Seats.Last().Agent.Get());
		}
	}
	if (!Agents.empty())
	{
		Task = UE::Tasks::Launch(UE_SOURCE_LOCATION, [this] { Outcome = Policy.step(Agents); });
	}
}

void FPolicyBridgeCrowd::Deliver()
{
	if (Settings.bWaitForActions)
	{
		Task.Wait();
	}
	if (!Task.IsCompleted())
	{
		return;
	}
	Reporter.Report(Outcome);
	for (const FSeat& Seat : Seats)
	{
		if (IsPlaying(Seat.Component))
		{
			Seat.Component->Deliver();
		}
	}
	Seats.Reset();
	Agents.clear();
}
