#pragma once

#include "CoreMinimal.h"
#include "UObject/ObjectMacros.h"
#include "UObject/SoftObjectPath.h"
#include "PolicyBridgeSettings.generated.h"

/** What an actor does when a decision fails. Neither is ever a masked choice. */
UENUM(BlueprintType)
enum class EPolicyBridgeFallback : uint8
{
	/** Its last actions, or the neutral ones if it has none. */
	Hold,
	/** The values nearest to zero that bounds and masks allow. */
	Neutral,
};

/** Which policy decides, and how. Components with equal settings share one request. */
USTRUCT(BlueprintType)
struct POLICYBRIDGE_API FPolicyBridgeSettings
{
	GENERATED_BODY()

	/** The model, from the project's folder. The editor serves it by itself, and a packaged game uses its compiled form. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy", meta = (RelativeToGameDir, FilePathFilter = "Models (*.onnx;*.tflite)|*.onnx;*.tflite"))
	FFilePath ModelPath;

	/** Use the model's compiled form in the editor too, as a packaged game will. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy")
	bool bUseCompiledInEditor = false;

	/** Where a `policy-bridge serve` that you started listens. It is used if there is no Model Path. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy")
	FString Address = TEXT("tcp://127.0.0.1:5577");

	/** The policy's name on the server, or the name of a compiled one. May be empty if the server has only one. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy")
	FString PolicyName;

	/** The server's token. Leave it empty to read POLICY_BRIDGE_TOKEN, which keeps it out of your assets. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy", AdvancedDisplay)
	FString Token;

	/** Ask the server at Address, whatever is compiled and whatever the Model Path. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy")
	bool bAlwaysUseServer = false;

	/** Frames from one decision to the next. 0 takes the policy's own period, or else 1. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Timing", meta = (ClampMin = "0"))
	int32 DecisionPeriod = 0;

	/** How long the server has to answer before actors take the fallback. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Timing", meta = (ClampMin = "1"))
	int32 TimeoutMilliseconds = 10;

	/** Hold the next frame until the actions or the deadline come, so that they are never a frame late. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Timing")
	bool bWaitForActions = false;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Timing")
	EPolicyBridgeFallback Fallback = EPolicyBridgeFallback::Hold;

	/** From 0 up, actions are drawn from the trainer's distribution. At -1 they are deterministic. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Policy", meta = (ClampMin = "-1"))
	int64 Seed = -1;

	/** FString's own == ignores case, and names do not. */
	bool Matches(const FPolicyBridgeSettings& Other) const
	{
		return ModelPath.FilePath.Equals(Other.ModelPath.FilePath, ESearchCase::CaseSensitive)
			&& bUseCompiledInEditor == Other.bUseCompiledInEditor
			&& Address.Equals(Other.Address, ESearchCase::CaseSensitive)
			&& PolicyName.Equals(Other.PolicyName, ESearchCase::CaseSensitive)
			&& Token.Equals(Other.Token, ESearchCase::CaseSensitive)
			&& bAlwaysUseServer == Other.bAlwaysUseServer
			&& DecisionPeriod == Other.DecisionPeriod
			&& TimeoutMilliseconds == Other.TimeoutMilliseconds
			&& bWaitForActions == Other.bWaitForActions
			&& Fallback == Other.Fallback
			&& Seed == Other.Seed;
	}
};
