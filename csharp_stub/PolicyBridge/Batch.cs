#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Linq;
    using PolicyBridge.Internal;

    /// <summary>
    /// The observations, masks, memory and actions of some agents. Keep it from step to step: it carries
    /// their memory, and using it again makes no garbage. One thread at a time may use it.
    /// </summary>
    public sealed class Batch
    {
        private const long SeedStride = 2783377641436327;

        private readonly bool[] _isMaskGiven;
        private bool[] _observed = Array.Empty<bool>();
        private long? _seed;

        /// <summary>Makes room for <paramref name="agents"/> agents, which start afresh.</summary>
        public Batch(PolicyDescription description, int agents = 1)
        {
            Description = description;
            Storage = new Storage(description, 0);
            _isMaskGiven = new bool[description.Tensors.Count];
            Resize(agents);
        }

        /// <summary>Masks or pixels are unlike training's. With no listener, the message goes to standard error.</summary>
        public event Action<string>? Warned;

        /// <summary>The policy that it is for. It follows a server that swaps in a new checkpoint.</summary>
        public PolicyDescription Description { get; private set; }

        /// <summary>The number of agents.</summary>
        public int Count { get; private set; }

        /// <summary>
        /// Null for the deterministic action. With a seed from 0 to 2^53 - 1, actions are drawn from the
        /// trainer's distribution, and each step moves the seed on.
        /// </summary>
        public long? Seed
        {
            get => _seed;
            set => _seed = CheckedSeed(value);
        }

        internal Storage Storage { get; private set; }

        /// <summary>Whether a mask was set, so that masks must travel.</summary>
        internal bool HasMasks { get; private set; }

        /// <summary>The revision that produced the state; null while every agent is fresh.</summary>
        internal string? StateRevision { get; set; }

        /// <summary>The same for a hosted policy, whose weights Python may replace between steps; 0 for none.</summary>
        internal long StateTag { get; set; }

        /// <summary>One agent's part of the batch.</summary>
        public AgentView this[int agent] => agent >= 0 && agent < Count
            ? new AgentView(this, agent)
            : throw new ArgumentOutOfRangeException(nameof(agent), agent, $"Expected an index below {Count}.");

        /// <summary>Drops agents from the end, or adds fresh ones there.</summary>
        public void Resize(int agents)
        {
            if (agents < 0)
            {
                throw new ArgumentOutOfRangeException(nameof(agents), agents, "Expected 0 or more agents.");
            }
            if (agents > Storage.Capacity)
            {
                // Room to spare, so that spawning agents one by one seldom copies; none near the limit.
                bool isSmall = Storage.Block.Length < Limits.BatchBytes / 4;
                Reallocate(Description, isSmall ? Math.Max(agents, 2 * Storage.Capacity) : agents);
            }
            int first = Count;
            Count = agents;
            for (int agent = first; agent < agents; agent++)
            {
                ForgetObservations(agent);
                this[agent].ClearMasks();
                this[agent].Reset();
            }
        }

        /// <summary>Removes an agent. The last agent takes its index, and keeps its memory.</summary>
        public void RemoveAt(int agent)
        {
            int index = this[agent].Index;
            int last = Count - 1;
            for (int i = 0; i < Description.Tensors.Count; i++)
            {
                Row(Description.Tensors[i], last).CopyTo(Row(Description.Tensors[i], index));
            }
            Observed(last).CopyTo(Observed(index));
            Count = last;
        }

        internal static long? CheckedSeed(long? seed) => seed == null || (seed >= 0 && seed < Limits.Seed)
            ? seed
            : throw new PolicyException(Codes.BadSeed, $"seed: expected an integer from 0 to 2^53 - 1, got {seed}.");

        internal Span<byte> Row(BatchArray tensor, int agent) => Storage.Rows(tensor, agent, 1);

        internal Span<byte> Rows(BatchArray tensor) => Storage.Rows(tensor, 0, Count);

        /// <summary>Which of an agent's observations have been set.</summary>
        internal Span<bool> Observed(int agent) =>
            _observed.AsSpan(agent * Description.Observations.Count, Description.Observations.Count);

        internal void NoteMask(PolicyField action) => HasMasks = _isMaskGiven[action.Mask!.Index] = true;

        /// <summary>Whether the action takes a mask, and no agent has been given one.</summary>
        internal bool LacksMask(PolicyField action) => action.Mask is BatchArray mask && !_isMaskGiven[mask.Index];

        internal void ForgetObservations(int agent) => Observed(agent).Clear();

        /// <summary>Gives valid observations to an agent that has left or is skipped, so that its row does not fail the others.</summary>
        internal void FillIn(int agent)
        {
            for (int i = 0; i < Description.Observations.Count; i++)
            {
                Choices.MakeNeutral(Description.Observations[i], this[agent]);
            }
            Observed(agent).Fill(true);
        }

        internal void ForgetState()
        {
            Rows(Description.State).Clear();
            (StateRevision, StateTag) = (null, 0);
        }

        /// <summary>Moves to another description with the same fields. Memory from another revision is dropped.</summary>
        internal bool TryFollow(PolicyDescription current)
        {
            if (current == Description)
            {
                return true;
            }
            if (!current.Matches(Description))
            {
                return false;
            }
            bool keepsState = StateRevision == current.Revision && current.StateSize == Description.StateSize;
            if (current.StateSize != Description.StateSize)
            {
                Reallocate(current, Storage.Capacity);
            }
            Description = current;
            if (!keepsState)
            {
                ForgetState();
            }
            return true;
        }

        /// <summary>What each policy does before a step.</summary>
        internal void BeginStep(PolicyDescription current)
        {
            if (!TryFollow(current))
            {
                throw Mismatch(current);
            }
            int fields = Description.Observations.Count;
            for (int i = 0; i < Count * fields; i++)
            {
                if (!_observed[i])
                {
                    throw new PolicyException(
                        Codes.BadObservation,
                        $"observation {Text.Brief(Description.Observations[i % fields].Name)} is missing for agent {i / fields}. "
                        + "Give it with Observe.");
                }
            }
            for (int i = 0; i < Description.Actions.Count && Count > 0; i++)
            {
                if (Description.Actions[i].RequiresMask && LacksMask(Description.Actions[i]))
                {
                    throw new PolicyException(
                        Codes.BadMask, $"mask {Text.Brief(Description.Actions[i].Name)}: the sidecar requires it, and none came. Give it with Mask.");
                }
            }
        }

        internal void Warn(string message) => (Warned ?? (text => Console.Error.WriteLine($"policy-bridge: warning: {text}")))(message);

        /// <summary>What each policy does after a step that succeeded.</summary>
        internal void EndStep(string revision)
        {
            StateRevision = revision;
            _seed = (_seed + SeedStride) % Limits.Seed;
        }

        internal PolicyException Mismatch(PolicyDescription current)
        {
            static string Fields(PolicyDescription description) =>
                Text.Listing(description.Observations.Concat(description.Actions).Select(field => field.ToString()));
            return new PolicyException(
                Codes.BadObservation,
                $"expected a batch for {Fields(current)}, got one for {Fields(Description)} (or with other choices). "
                + "Make a new Batch from this policy's description.");
        }

        private void Reallocate(PolicyDescription description, int capacity)
        {
            var storage = new Storage(description, capacity);
            foreach (BatchArray tensor in Description.Tensors)
            {
                if (tensor.RowBytes == description.Tensors[tensor.Index].RowBytes)
                {
                    Rows(tensor).CopyTo(storage.Rows(tensor, 0, Count));
                }
            }
            Storage = storage;
            Array.Resize(ref _observed, capacity * description.Observations.Count);
        }
    }
}
