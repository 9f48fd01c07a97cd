#pragma once

#include "CoreMinimal.h"
#include "Engine/EngineBaseTypes.h"
#include "PolicyBridgeCrowd.h"
#include "Subsystems/WorldSubsystem.h"
#include "PolicyBridgeSubsystem.generated.h"

class UPolicyBridgeComponent;

/** Drives a world's crowds. They decide after its actors have ticked, while the frame is drawn. */
UCLASS()
class UPolicyBridgeSubsystem : public UWorldSubsystem
{
	GENERATED_BODY()

public:
	virtual void Initialize(FSubsystemCollectionBase& Collection) override;
	virtual void Deinitialize() override;

	/** Its settings are read at the end of the frame, since its actor's Begin Play comes later and may change them. */
	void Join(UPolicyBridgeComponent* Component);

private:
	void Place(UPolicyBridgeComponent* Component);
	void BeforeActorsTick(UWorld* World, ELevelTick TickType, float DeltaSeconds);
	void AfterActorsTick(UWorld* World, ELevelTick TickType, float DeltaSeconds);
	void ForEachCrowd(const UWorld* World, TFunctionRef<void(FPolicyBridgeCrowd&)> Work);

	TArray<TWeakObjectPtr<UPolicyBridgeComponent>> Newcomers;
	TArray<TSharedPtr<FPolicyBridgeCrowd>> Crowds;
};
