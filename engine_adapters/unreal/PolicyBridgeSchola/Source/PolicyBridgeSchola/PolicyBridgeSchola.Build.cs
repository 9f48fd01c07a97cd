using System.IO;
using EpicGames.Core;
using UnrealBuildTool;

public class PolicyBridgeSchola : ModuleRules
{
	public PolicyBridgeSchola(ReadOnlyTargetRules Target) : base(Target)
	{
		PCHUsage = PCHUsageMode.UseExplicitOrSharedPCHs;
		PublicDependencyModuleNames.AddRange(new[] { "Core", "CoreUObject", "Engine", "PolicyBridge", "Schola" });

		// Commits after 2.1 give Think one state or two, under the same version number, so the header decides.
		string Interface = Path.Combine(GetModuleDirectory("Schola"), "Public", "Policies", "PolicyInterface.h");
		string Declarations = File.ReadAllText(Interface);
		int States = !Declarations.Contains("IPolicyState") ? 0 : Declarations.Contains("InOutState") ? 1 : 2;
		ExternalDependencies.Add(Interface);
		PublicDefinitions.Add("POLICY_BRIDGE_SCHOLA_STATES=" + States);
		if (States > 0)
		{
			string Folder = Path.Combine(PluginDirectory, "Source", "PolicyBridgeScholaStates");
			ConditionalAddModuleDirectory(new DirectoryReference(Folder));
			PublicIncludePaths.Add(Path.Combine(Folder, "Public"));
		}
	}
}
