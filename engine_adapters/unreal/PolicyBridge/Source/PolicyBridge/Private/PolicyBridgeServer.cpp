#include "PolicyBridgeServer.h"

#if WITH_EDITOR

#include <map>

#include "Core/json.hpp"
#include "HAL/PlatformMisc.h"
#include "HAL/PlatformProcess.h"
#include "Misc/FileHelper.h"
#include "Misc/Paths.h"
#include "Misc/ScopeLock.h"
#include "PolicyBridge.h"

namespace
{
	std::string TextIn(const std::string& Document, const char* Key)
	{
		const auto Parsed = policy_bridge::detail::parse_json(Document);
		return Parsed ? (*Parsed)[Key].text : std::string();
	}

	/** An editor that was started from an icon has no PATH to the right Python, so `install` records it. */
	FString FindPython()
	{
		FString Chosen = FPlatformMisc::GetEnvironmentVariable(TEXT("POLICY_BRIDGE_PYTHON"));
		FString Settings;
		if (Chosen.IsEmpty() && FFileHelper::LoadFileToString(Settings, *FPaths::Combine(FPaths::ProjectDir(), TEXT(".policy_bridge/settings.json"))))
		{
			Chosen = UTF8_TO_TCHAR(TextIn(TCHAR_TO_UTF8(*Settings), "python").c_str());
		}
		return Chosen;
	}
}

std::shared_ptr<FPolicyBridgeServer> FPolicyBridgeServer::For(const FString& Model)
{
	static std::map<std::string, std::weak_ptr<FPolicyBridgeServer>> Servers;
	std::weak_ptr<FPolicyBridgeServer>& Known = Servers[TCHAR_TO_UTF8(*Model)];
	std::shared_ptr<FPolicyBridgeServer> Server = Known.lock();
	if (!Server)
	{
		Known = Server = std::make_shared<FPolicyBridgeServer>(Model);
	}
	return Server;
}

FPolicyBridgeServer::FPolicyBridgeServer(const FString& InModel)
	: Model(InModel)
{
	const FScopeLock Lock(&Mutex);
	Start();
}

policy_bridge::Status FPolicyBridgeServer::Locate(std::string& OutAddress)
{
	// Destroyed after the lock is released, since that waits for a thread that takes the lock.
	std::unique_ptr<FMonitoredProcess> Dead;
	const FScopeLock Lock(&Mutex);
	if (bHasDied)
	{
		bHasDied = false;
		Dead = std::move(Process);
		Start();
	}
	if (!Failure.empty())
	{
		return {"bad_input", "Model Path: " + Failure};
	}
	if (Address.empty())
	{
		return {"closed", std::string("the server of ") + TCHAR_TO_UTF8(*Model) + " is starting."};
	}
	OutAddress = Address;
	return {};
}

void FPolicyBridgeServer::Start()
{
	const std::string Path = TCHAR_TO_UTF8(*Model);
	if (Path.find('"') != std::string::npos)
	{
		Failure = "expected a path with no quotation mark, got " + Path + ". Rename it.";
		return;
	}
	// The name keeps an "=" in the path from being read as NAME=MODEL.
	const std::string Arguments = "-X utf8 -m bridge serve --bind tcp://127.0.0.1:0 --watch --json --exit-with "
		+ std::to_string(FPlatformProcess::GetCurrentProcessId()) + " -- \"model=" + Path + "\"";
	const FString Python = FindPython();
	Process = std::make_unique<FMonitoredProcess>(Python, FString(UTF8_TO_TCHAR(Arguments.c_str())), /* InHidden */ true);
	Process->OnOutput().BindLambda([this](FString Line) { Hear(TCHAR_TO_UTF8(*Line)); });
	Process->OnCompleted().BindLambda([this](int32) { NoteExit(); });
	if (Python.IsEmpty() || !Process->Launch())
	{
		Failure = std::string("the Python '") + TCHAR_TO_UTF8(*Python)
			+ "' cannot be started. Run `policy-bridge install unreal` on this project, which records its Python.";
	}
}

void FPolicyBridgeServer::Hear(const std::string& Line)
{
	const FScopeLock Lock(&Mutex);
	if (const std::string Announced = TextIn(Line, "address"); !Announced.empty())
	{
		Address = Announced;
	}
	else if (!Line.empty())
	{
		LastLine = Line;
		UE_LOG(LogPolicyBridge, Display, TEXT("%s"), UTF8_TO_TCHAR(Line.c_str()));
	}
}

void FPolicyBridgeServer::NoteExit()
{
	const FScopeLock Lock(&Mutex);
	// A server that never came up would only fail again.
	bHasDied = !Address.empty();
	if (!bHasDied)
	{
		Failure = "its server did not start. " + LastLine;
	}
	Address.clear();
}

#endif
