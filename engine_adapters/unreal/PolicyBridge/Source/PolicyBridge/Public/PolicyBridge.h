#pragma once

#include "CoreMinimal.h"
#include "policy_bridge/policy.hpp"

struct FPolicyBridgeSettings;

POLICYBRIDGE_API DECLARE_LOG_CATEGORY_EXTERN(LogPolicyBridge, Log, All);

/** Opens policies. Use it from the game thread. */
class POLICYBRIDGE_API FPolicyBridge
{
public:
	/**
	 * Has the class that `policy-bridge compile --to cpp` wrote answer, in place of a server, wherever the
	 * settings give this policy name. Call it before play begins, as in your module's StartupModule.
	 */
	template <typename TCompiled>
	static void RegisterCompiled(const FString& PolicyName = FString())
	{
		Register(PolicyName, &policy_bridge::Policy::compiled<TCompiled>);
	}

	/** A compiled file calls this as its module loads, so that a Model Path with this file name finds it. */
	template <typename TCompiled>
	static bool OfferCompiled(const char* ModelFileName)
	{
		Offer(ModelFileName, TCompiled::description(), &policy_bridge::Policy::compiled<TCompiled>);
		return true;
	}

	/** The compiled policy or the connection that the settings ask for. It returns at once. */
	static policy_bridge::Policy Open(const FPolicyBridgeSettings& Settings);

private:
	static void Offer(const char* ModelFileName, std::string Description, policy_bridge::Policy (*Factory)(policy_bridge::Options));
	static void Register(const FString& PolicyName, policy_bridge::Policy (*Factory)(policy_bridge::Options));
};

/** Logs a refusal when its kind first appears, so that an absent server does not flood the log. */
class POLICYBRIDGE_API FPolicyBridgeReporter
{
public:
	void Report(const policy_bridge::Status& Status);

private:
	std::string LastCode;
};
