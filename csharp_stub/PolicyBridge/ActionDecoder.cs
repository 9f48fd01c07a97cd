#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using PolicyBridge.Internal;

    /// <summary>
    /// Turns a model's raw outputs into named actions, for a game that runs the model some other way.
    /// It never samples. Any thread may call it.
    /// </summary>
    public sealed class ActionDecoder
    {
        private const int NewestFormat = 2;

        private readonly string[] _outputs;
        private readonly int[] _widths;
        private readonly ActionRule[] _rules;

        /// <summary>Reads the text of a model's <c>.bridge.json</c>.</summary>
        public ActionDecoder(string sidecar)
        {
            Json document = Json.Parse(sidecar, "the sidecar", Codes.BadInput);
            document["format_version"].AsInt(1, NewestFormat);
            KnownFields.Check(document);
            _outputs = document["outputs"].Select(output => output["name"].AsString());
            _widths = document["outputs"].Select(output => Space.Count(output["width"]));
            string[] edits = document["edits"].SelectOrNone(edit => edit["name"].IsNull ? "" : edit["name"].AsString());
            Description = new PolicyDescription(document["actions"], action => !action["rules"].IsNull && action["rules"].Items.Count > 0);
            _rules = document["actions"].Items.Zip(Description.Actions, (entry, action) => ReadRule(entry, action, edits)).ToArray();
        }

        /// <summary>The actions. Make a <see cref="Batch"/> from it, to hold the masks and the results.</summary>
        public PolicyDescription Description { get; }

        /// <summary>Decodes a model whose actions all come from one output: a row for each agent, flat.</summary>
        public void Decode(Batch batch, ReadOnlySpan<float> output)
        {
            foreach (ActionRule rule in _rules)
            {
                if (rule.Output != _rules[0].Output)
                {
                    throw new PolicyException(Codes.BadInput, $"expected the outputs {Text.Listing(_outputs)} by name, got one array.");
                }
            }
            Decode(batch, output, null);
        }

        /// <summary>Decodes outputs by name, each with a row for each agent, flat.</summary>
        public void Decode(Batch batch, IReadOnlyDictionary<string, float[]> outputs) => Decode(batch, default, outputs);

        private ActionRule ReadRule(Json entry, PolicyField action, string[] edits)
        {
            string name = entry["output"].AsString();
            if (edits.Contains(name))
            {
                throw entry.Refuse(
                    $"action {Text.Brief(action.Name)} is read from {Text.Brief(name)}, which lies inside the graph and is not "
                    + "among the file's outputs. Run the file that `policy-bridge bake` writes");
            }
            if (entry["steps"].SelectOrNone(step => step).Length > 0 || entry["rules"].SelectOrNone(rule => rule.AsKeyword()).Contains("one_hot"))
            {
                throw entry.Refuse(
                    $"action {Text.Brief(action.Name)} has steps or the rule one_hot, which this decoder does not apply. "
                    + "Run the file that `policy-bridge bake` writes");
            }
            int output = Array.IndexOf(_outputs, name);
            return output >= 0
                ? new ActionRule(entry, action, output, _widths[output])
                : throw entry["output"].Expected($"one of {Text.Listing(_outputs)}");
        }

        private void Decode(Batch batch, ReadOnlySpan<float> onlyOutput, IReadOnlyDictionary<string, float[]>? named)
        {
            if (batch.Seed != null)
            {
                throw new PolicyException(Codes.CannotSample, "a decoder cannot sample. Leave the seed out, or use a server.");
            }
            batch.BeginStep(Description);

            // The first pass only checks, so that a refusal changes nothing.
            for (int pass = 0; pass < 2; pass++)
            {
                foreach (ActionRule rule in _rules)
                {
                    Apply(rule, named == null ? onlyOutput : Find(named, _outputs[rule.Output]), batch, store: pass == 1);
                }
            }
        }

        private static float[] Find(IReadOnlyDictionary<string, float[]> outputs, string name) =>
            outputs.TryGetValue(name, out float[]? values)
                ? values
                : throw new PolicyException(Codes.BadOutput, $"expected the output {Text.Brief(name)}, got {Text.Listing(outputs.Keys)}.");

        private void Apply(ActionRule rule, ReadOnlySpan<float> output, Batch batch, bool store)
        {
            int width = _widths[rule.Output];
            if (output.Length != (long)width * batch.Count)
            {
                throw new PolicyException(
                    Codes.BadOutput,
                    $"output {Text.Brief(_outputs[rule.Output])}: expected a width of {width} for each of {batch.Count} agents, "
                    + $"got {output.Length} numbers in all. Check that the sidecar belongs to this model.");
            }
            for (int agent = 0; agent < batch.Count; agent++)
            {
                rule.Apply(output.Slice(agent * width, width), batch[agent], store);
            }
        }
    }
}
