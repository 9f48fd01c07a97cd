#include "PolicyBridgeSubsystem.h"

#include "Engine/World.h"
#include "PolicyBridgeComponent.h"

void UPolicyBridgeSubsystem::Initialize(FSubsystemCollectionBase& Collection)
{
	Super::Initialize(Collection);
	FWorldDelegates::OnWorldPreActorTick.AddUObject(this, &UPolicyBridgeSubsystem::BeforeActorsTick);
	FWorldDelegates::OnWorldPostActorTick.AddUObject(this, &UPolicyBridgeSubsystem::AfterActorsTick);
}

void UPolicyBridgeSubsystem::Deinitialize()
{
	FWorldDelegates::OnWorldPreActorTick.RemoveAll(this);
	FWorldDelegates::OnWorldPostActorTick.RemoveAll(this);
	Crowds.Reset();
	Super::Deinitialize();
}

void UPolicyBridgeSubsystem::Join(UPolicyBridgeComponent* Component)
{
	Newcomers.Add(Component);
}

void UPolicyBridgeSubsystem::Place(UPolicyBridgeComponent* Component)
{
	for (const TSharedPtr<FPolicyBridgeCrowd>& Crowd : Crowds)
	{
		if (Crowd->Settings.Matches(Component->Settings))
		{
			Crowd->Join(Component);
			return;
		}
	}
	Crowds.Add(MakeShared<FPolicyBridgeCrowd>(Component->Settings));
	Crowds.Last()->Join(Component);
}

void UPolicyBridgeSubsystem::BeforeActorsTick(UWorld* World, ELevelTick, float)
{
	ForEachCrowd(World, [](FPolicyBridgeCrowd& Crowd) { Crowd.Deliver(); });
}

void UPolicyBridgeSubsystem::AfterActorsTick(UWorld* World, ELevelTick, const float DeltaSeconds)
{
	if (World == GetWorld())
	{
		for (const TWeakObjectPtr<UPolicyBridgeComponent>& Newcomer : Newcomers)
		{
			if (Newcomer.IsValid())
			{
				Place(Newcomer.Get());
			}
		}
		Newcomers.Reset();
	}
	ForEachCrowd(World, [DeltaSeconds](FPolicyBridgeCrowd& Crowd) { Crowd.Decide(DeltaSeconds); });
}

void UPolicyBridgeSubsystem::ForEachCrowd(const UWorld* World, const TFunctionRef<void(FPolicyBridgeCrowd&)> Work)
{
	if (World != GetWorld() || World->IsPaused())
	{
		return;
	}
	for (const TSharedPtr<FPolicyBridgeCrowd>& Crowd : Crowds)
	{
		Work(*Crowd);
	}
}
