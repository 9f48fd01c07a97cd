namespace Harness
{
    /// <summary>The Unreal companion's build rules, which are C#.</summary>
    internal sealed class ScholaRulesChecks(string folder)
    {
        public void TheStatesThatThinkTakesAreCountedFromScholasHeader()
        {
            UnrealBuildTool.ModuleRules.Schola = folder;
            string policies = Directory.CreateDirectory(Path.Combine(folder, "Public", "Policies")).FullName;
            string[] parameters = ["", "IPolicyState& InOutState, ", "IPolicyState& InState, IPolicyState& OutState, "];
            for (int states = 0; states < parameters.Length; states++)
            {
                File.WriteAllText(Path.Combine(policies, "PolicyInterface.h"), $"bool Think({parameters[states]}FPoint& OutAction);");
                var rules = new PolicyBridgeSchola(new UnrealBuildTool.ReadOnlyTargetRules());
                Check.Sequence(rules.PublicDefinitions, $"POLICY_BRIDGE_SCHOLA_STATES={states}");
                Check.Equal(states > 0, rules.HasSecondFolder);
            }
        }
    }
}

// Stand-ins for what the rules use of Unreal's build tool.
namespace EpicGames.Core
{
    public sealed record DirectoryReference(string FullName);
}

namespace UnrealBuildTool
{
    public sealed class ReadOnlyTargetRules;

    public class ModuleRules
    {
        public ModuleRules(ReadOnlyTargetRules target)
        {
        }

        public enum PCHUsageMode
        {
            UseExplicitOrSharedPCHs,
        }

        public static string Schola { get; set; } = "";

        public PCHUsageMode PCHUsage { get; set; }

        public string PluginDirectory => "";

        public List<string> PublicDependencyModuleNames { get; } = [];

        public List<string> PublicDefinitions { get; } = [];

        public List<string> PublicIncludePaths { get; } = [];

        public List<string> ExternalDependencies { get; } = [];

        public bool HasSecondFolder { get; private set; }

        public string GetModuleDirectory(string name) => Schola;

        protected bool ConditionalAddModuleDirectory(EpicGames.Core.DirectoryReference directory) => HasSecondFolder = true;
    }
}
