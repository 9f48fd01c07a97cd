#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using PolicyBridge.Internal;

    /// <summary>What a policy takes and gives. It never changes.</summary>
    public sealed class PolicyDescription
    {
        private readonly List<BatchArray> _tensors = new List<BatchArray>();
        private readonly Dictionary<string, PolicyField> _observations = new Dictionary<string, PolicyField>();
        private readonly Dictionary<string, PolicyField> _actions = new Dictionary<string, PolicyField>();

        /// <summary>From the <c>policy</c> object of a describe reply.</summary>
        internal PolicyDescription(Json policy, bool canSample = true)
        {
            Name = policy["name"].AsString();
            Revision = policy["revision"].AsString();
            CanSample = policy["can_sample"].AsBool() && canSample;
            DecisionPeriod = policy["decision_period"].IsNull ? (int?)null : Space.Count(policy["decision_period"]);
            DecisionSeconds = policy["decision_seconds"].IsNull ? (double?)null : policy["decision_seconds"].AsNumber();
            Observations = Array.AsReadOnly(policy["observations"].Select(AddObservation));
            Actions = AddActions(policy["actions"], action => action["mask_size"].AsInt(0, Limits.FieldSize) > 0);
            State = Add("state", Dtype.Float32, new[] { policy["state_size"].AsInt(0, Limits.FieldSize) });
        }

        /// <summary>From a sidecar's actions alone, for a decoder.</summary>
        internal PolicyDescription(Json actions, Func<Json, bool> takesMask)
        {
            Name = Revision = "";
            Observations = Array.Empty<PolicyField>();
            Actions = AddActions(actions, takesMask);
            State = Add("state", Dtype.Float32, new[] { 0 });
        }

        /// <summary>The name that it is served under.</summary>
        public string Name { get; }

        /// <summary>A hash of the model and its sidecar.</summary>
        public string Revision { get; }

        /// <summary>The observations, in order.</summary>
        public IReadOnlyList<PolicyField> Observations { get; }

        /// <summary>The actions, in order.</summary>
        public IReadOnlyList<PolicyField> Actions { get; }

        /// <summary>How many numbers one agent remembers.</summary>
        public int StateSize => State.Size;

        /// <summary>Physics ticks from one decision to the next in training, if known.</summary>
        public int? DecisionPeriod { get; }

        /// <summary>Game time from one decision to the next in training, if known.</summary>
        public double? DecisionSeconds { get; }

        /// <summary>Whether the model has what a seed needs.</summary>
        public bool CanSample { get; }

        internal BatchArray State { get; }

        /// <summary>Each observation, then each action followed by its mask, then the state.</summary>
        internal IReadOnlyList<BatchArray> Tensors => _tensors;

        internal PolicyField Observation(string name) => Find(_observations, name, "observation", Codes.BadObservation);

        internal PolicyField Action(string name, string code) => Find(_actions, name, "action", code);

        /// <summary>Whether both have the same observations and actions, as two checkpoints of one run do.</summary>
        internal bool Matches(PolicyDescription other) =>
            Match(Observations, other.Observations) && Match(Actions, other.Actions);

        private static bool Match(IReadOnlyList<PolicyField> these, IReadOnlyList<PolicyField> those) =>
            these.Count == those.Count && these.Zip(those, (one, other) => one.Matches(other)).All(same => same);

        private static PolicyField Find(Dictionary<string, PolicyField> fields, string name, string kind, string code) =>
            fields.TryGetValue(name, out PolicyField? field)
                ? field
                : throw new PolicyException(code, $"{kind} {Text.Brief(name)}: expected one of {Text.Listing(fields.Keys)}.");

        private static PolicyField Register(Dictionary<string, PolicyField> fields, PolicyField field, Json entry) =>
            fields.TryAdd(field.Name, field) ? field : throw entry["name"].Expected("a name that no other has");

        private PolicyField AddObservation(Json entry)
        {
            string name = entry["name"].AsString();
            var space = new Space(entry["space"]);
            bool variableLength = entry["variable_length"].IsTrue;
            if (variableLength && space.Shape.Length != 2)
            {
                throw entry.Refuse($"variable_length needs two axes, got {Text.Shape(space.Shape)}");
            }
            BatchArray values = Add($"obs/{name}", Dtype.Parse(entry["dtype"]), space.Shape);
            bool hasUnitPixels = entry["unit_pixels"].IsTrue && values.Dtype == Dtype.Float32;
            return Register(_observations, new PolicyField(name, space, values, null, variableLength) { HasUnitPixels = hasUnitPixels }, entry);
        }

        private IReadOnlyList<PolicyField> AddActions(Json actions, Func<Json, bool> takesMask)
        {
            PolicyField[] fields = actions.Select(entry =>
            {
                string name = entry["name"].AsString();
                var space = new Space(entry["space"]);
                BatchArray values = Add($"action/{name}", space.IsFloat ? Dtype.Float32 : Dtype.Int64, space.Shape);
                BatchArray? mask = space.Choices > 0 && takesMask(entry) ? Add($"mask/{name}", Dtype.Bool, new[] { space.Choices }) : null;
                string need = mask == null || entry["masks"].IsNull ? "" : entry["masks"].AsKeyword();
                var field = new PolicyField(name, space, values, mask) { ExpectsMask = need == "expected", RequiresMask = need == "required" };
                return Register(_actions, field, entry);
            });
            return fields.Length > 0 ? Array.AsReadOnly(fields) : throw actions.Refuse("expected at least one, got none");
        }

        private BatchArray Add(string name, Dtype dtype, int[] shape)
        {
            var tensor = new BatchArray(_tensors.Count, name, dtype, shape);
            _tensors.Add(tensor);
            return tensor;
        }
    }
}
