#include "PolicyBridge.h"

#include <map>

#include "HAL/PlatformMisc.h"
#include "Misc/Paths.h"
#include "Modules/ModuleManager.h"
#include "PolicyBridgeServer.h"
#include "PolicyBridgeSettings.h"

IMPLEMENT_MODULE(FDefaultModuleImpl, PolicyBridge)

DEFINE_LOG_CATEGORY(LogPolicyBridge);

namespace
{
	using FPolicyFactory = policy_bridge::Policy (*)(policy_bridge::Options);
	// Not a TMap, whose string keys ignore case.
	using FPolicyFactories = std::map<std::string, FPolicyFactory>;

	/** By policy name. */
	FPolicyFactories& CompiledPolicies()
	{
		static FPolicyFactories Policies;
		return Policies;
	}

	/** By their description, so that a header that two modules include counts once. */
	FPolicyFactories& CompiledFrom(const std::string& ModelFileName)
	{
		static std::map<std::string, FPolicyFactories> Models;
		return Models[ModelFileName];
	}

	policy_bridge::Options OptionsFrom(const FPolicyBridgeSettings& Settings)
	{
		policy_bridge::Options Options;
		Options.timeout = std::chrono::milliseconds(Settings.TimeoutMilliseconds);
		Options.decision_period = Settings.DecisionPeriod;
		Options.fallback = Settings.Fallback == EPolicyBridgeFallback::Hold ? policy_bridge::Fallback::hold : policy_bridge::Fallback::neutral;
		Options.on_warning = [](const std::string& Text)
		{
			UE_LOG(LogPolicyBridge, Warning, TEXT("%s"), UTF8_TO_TCHAR(Text.c_str()));
		};
		return Options;
	}

	policy_bridge::Server ServerFrom(const FPolicyBridgeSettings& Settings)
	{
		const FString Token = Settings.Token.IsEmpty() ? FPlatformMisc::GetEnvironmentVariable(TEXT("POLICY_BRIDGE_TOKEN")) : Settings.Token;
		policy_bridge::Server Server;
		Server.address = TCHAR_TO_UTF8(*Settings.Address);
		Server.policy = TCHAR_TO_UTF8(*Settings.PolicyName);
		Server.token = TCHAR_TO_UTF8(*Token);
		return Server;
	}

	policy_bridge::Policy OpenModel(const FPolicyBridgeSettings& Settings)
	{
		policy_bridge::Server Server = ServerFrom(Settings);
		Server.policy.clear();
#if WITH_EDITOR
		if (!Settings.bUseCompiledInEditor)
		{
			const FString Model = FPaths::ConvertRelativePathToFull(FPaths::ConvertRelativePathToFull(FPaths::ProjectDir()), Settings.ModelPath.FilePath);
			Server.locate = [Own = FPolicyBridgeServer::For(Model)](std::string& Address) { return Own->Locate(Address); };
			return policy_bridge::Policy::connect(Server, OptionsFrom(Settings));
		}
#endif
		const std::string FileName = TCHAR_TO_UTF8(*FPaths::GetCleanFilename(Settings.ModelPath.FilePath));
		const FPolicyFactories& Compiled = CompiledFrom(FileName);
		if (Compiled.size() == 1)
		{
			return Compiled.begin()->second(OptionsFrom(Settings));
		}
		// Each step then fails with this reason, through the usual event and log line.
		const std::string Reason = "Model Path: expected one compiled form of " + FileName + " in the game, found " + std::to_string(Compiled.size())
			+ (Compiled.empty() ? ". Run `policy-bridge compile MODEL --to cpp -o Source/MODULE/NAME.cpp`, and build." : ". Give each model a file name of its own, and compile it once.");
		Server.locate = [Reason](std::string&) { return policy_bridge::Status{"missing_file", Reason}; };
		return policy_bridge::Policy::connect(Server, OptionsFrom(Settings));
	}

	policy_bridge::Policy OpenUnseeded(const FPolicyBridgeSettings& Settings)
	{
		if (!Settings.bAlwaysUseServer)
		{
			if (!Settings.ModelPath.FilePath.IsEmpty())
			{
				return OpenModel(Settings);
			}
			if (const auto Compiled = CompiledPolicies().find(TCHAR_TO_UTF8(*Settings.PolicyName)); Compiled != CompiledPolicies().end())
			{
				return Compiled->second(OptionsFrom(Settings));
			}
		}
		return policy_bridge::Policy::connect(ServerFrom(Settings), OptionsFrom(Settings));
	}
}

void FPolicyBridge::Offer(const char* ModelFileName, std::string Description, const FPolicyFactory Factory)
{
	CompiledFrom(ModelFileName)[std::move(Description)] = Factory;
}

void FPolicyBridge::Register(const FString& PolicyName, const FPolicyFactory Factory)
{
	CompiledPolicies()[TCHAR_TO_UTF8(*PolicyName)] = Factory;
}

policy_bridge::Policy FPolicyBridge::Open(const FPolicyBridgeSettings& Settings)
{
	policy_bridge::Policy Policy = OpenUnseeded(Settings);
	if (Settings.Seed >= 0)
	{
		Policy.set_seed(static_cast<std::uint64_t>(Settings.Seed));
	}
	return Policy;
}

void FPolicyBridgeReporter::Report(const policy_bridge::Status& Status)
{
	if (!Status.ok() && Status.code != LastCode)
	{
		UE_LOG(LogPolicyBridge, Warning, TEXT("%s"), UTF8_TO_TCHAR(Status.message.c_str()));
	}
	LastCode = Status.code;
}
