#nullable enable
namespace PolicyBridge.Internal
{
    using System.Collections.Generic;
    using System.Linq;

    /// <summary>Refuses a sidecar's unknown fields, since one that is misspelt or newer may change an action.</summary>
    internal static class KnownFields
    {
        // By the key above an object, then "/" and any type tag. `make schema` writes the rows.
        private static readonly Dictionary<string, string> Fields = new Dictionary<string, string>
        {
            // BEGIN GENERATED
            [""] = "$schema format_version exporter observations inputs outputs actions feedback extras edits observation_groups action_groups export_batch decision_period decision_seconds temperature assumptions",
            ["observations"] = "name space statistics variable_length",
            ["space/box"] = "type shape low high dtype labels",
            ["space/discrete"] = "type n start",
            ["space/multi_discrete"] = "type nvec start shape",
            ["space/multi_binary"] = "type n shape",
            ["statistics"] = "mean std",
            ["inputs/observations"] = "type name parts steps",
            ["parts"] = "observation steps",
            ["steps/one_hot"] = "type",
            ["steps/reshape"] = "type shape",
            ["steps/transpose"] = "type axes",
            ["steps/reorder"] = "type indices",
            ["steps/normalize"] = "type mean std clip",
            ["steps/scale"] = "type factor offset",
            ["steps/clip"] = "type low high",
            ["steps/history"] = "type length newest_first lag fill",
            ["steps/smooth"] = "type alpha",
            ["inputs/masks"] = "type name actions",
            ["inputs/state"] = "type name shape output actions batch_axis",
            ["inputs/constant"] = "type name value",
            ["outputs"] = "name width",
            ["actions"] = "name space output columns rules inner sampling limits steps masks",
            ["inner"] = "output columns rules",
            ["sampling/categorical"] = "type",
            ["sampling/normal"] = "type log_std std",
            ["log_std"] = "output columns",
            ["std"] = "output columns",
            ["sampling/epsilon_greedy"] = "type epsilon",
            ["sampling/in_graph"] = "type",
            ["sampling/unavailable"] = "type reason",
            ["limits/box"] = "type shape low high dtype labels",
            ["feedback"] = "name actions after",
            ["extras"] = "name output describes_mode",
            ["edits/expose"] = "type name op side before ports",
            ["edits/expose_weight"] = "type name weight",
            ["edits/remove_sampling"] = "type",
            ["observation_groups"] = "name type",
            ["action_groups"] = "name type",
            // END GENERATED
        };

        /// <summary>Checks <paramref name="value"/>, which lies under <paramref name="key"/>, and all within it.</summary>
        public static void Check(Json value, string key = "")
        {
            if (value.IsArray)
            {
                foreach (Json item in value.Items)
                {
                    Check(item, key);
                }
            }
            else if (value.IsObject)
            {
                string[] known = FieldsOf(value, key).Split(' ');
                foreach (Json member in value.Members)
                {
                    Check(member, known.Contains(member.Key) ? member.Key : throw member.Refuse(
                        $"expected one of the fields {Text.Listing(known)}, got {Text.Brief(member.Key)}. "
                        + "Correct it or, if a newer policy-bridge wrote the file, run `policy-bridge install` again"));
                }
            }
        }

        private static string FieldsOf(Json value, string key)
        {
            if (Fields.TryGetValue(key, out string? fields))
            {
                return fields;
            }
            string[] tags = Fields.Keys.Where(kind => kind.StartsWith(key + "/", System.StringComparison.Ordinal))
                .Select(kind => kind.Substring(key.Length + 1)).ToArray();
            if (tags.Length == 0)
            {
                throw value.Refuse("expected no object here, got one");
            }
            return Fields.TryGetValue($"{key}/{value["type"].AsKeyword()}", out fields)
                ? fields
                : throw value["type"].Expected($"one of {Text.Listing(tags)}");
        }
    }
}
