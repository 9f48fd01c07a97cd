#pragma once

#include "CoreMinimal.h"

#if WITH_EDITOR

#include <memory>
#include <string>

#include "HAL/CriticalSection.h"
#include "Misc/MonitoredProcess.h"
#include "policy_bridge/status.hpp"

/** A `policy-bridge serve --watch` of our own for one model. It ends with the last policy that uses it. */
class FPolicyBridgeServer
{
public:
	/** The server of the model at this full path, which is started unless it runs already. For the game thread. */
	static std::shared_ptr<FPolicyBridgeServer> For(const FString& Model);

	explicit FPolicyBridgeServer(const FString& InModel);

	/** Gives its address or the reason why it has none, and starts it again if it has died. For any thread. */
	policy_bridge::Status Locate(std::string& OutAddress);

private:
	void Start();
	void Hear(const std::string& Line);
	void NoteExit();

	const FString Model;

	/** The process reports on a thread of its own. */
	FCriticalSection Mutex;
	std::string Address;
	std::string LastLine;
	std::string Failure;
	bool bHasDied = false;

	/** Last, so that its thread ends before the rest is destroyed. */
	std::unique_ptr<FMonitoredProcess> Process;
};

#endif
