#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Collections.Generic;
    using System.Runtime.CompilerServices;
    using PolicyBridge.Internal;

    /// <summary>
    /// Drives a crowd of agents from a game's fixed tick: one batch for each decision, held actions between
    /// decisions, and a fallback when the policy fails. Use it from one thread. Agents may be added, removed
    /// and reset at any time, even from their own callbacks.
    /// </summary>
    public sealed class PolicyRunner : IDisposable
    {
        private const double IntervalTolerance = 0.1;

        private readonly Dictionary<IAgent, Member> _members = new Dictionary<IAgent, Member>(new ByIdentity());
        private readonly List<Member> _rows = new List<Member>();
        private IPolicy? _policy;
        private Batch? _batch;
        private long? _seed;
        private int _ticksToDecision;
        private (int Asked, int Trained) _warnedAbout;
        private double? _warnedAboutSeconds;

        /// <summary>A tick failed. A run of failures with one code is reported once.</summary>
        public event Action<PolicyException>? Failed;

        /// <summary>Decisions work again after a failure.</summary>
        public event Action? Recovered;

        /// <summary>Something works, but not as it did in training.</summary>
        public event Action<string>? Warned;

        /// <summary>The policy, which the runner disposes of when it is replaced. Agents then start afresh.</summary>
        public IPolicy? Policy
        {
            get => _policy;
            set
            {
                if (value != _policy)
                {
                    _policy?.Dispose();
                    (_policy, _batch, _ticksToDecision) = (value, null, 0);
                }
            }
        }

        /// <summary>Ticks from one decision to the next. 0 takes the policy's own period, or else 1.</summary>
        public int DecisionPeriod { get; set; }

        /// <summary>What agents do when a decision fails.</summary>
        public Fallback Fallback { get; set; }

        /// <summary>As <see cref="Batch.Seed"/>: null for deterministic actions.</summary>
        public long? Seed
        {
            get => _seed;
            set => _seed = Batch.CheckedSeed(value);
        }

        /// <summary>The latest failure, or null while all is well.</summary>
        public PolicyException? Error { get; private set; }

        /// <summary>Adds an agent. It starts afresh, with neutral actions until the next decision.</summary>
        public void Add(IAgent agent)
        {
            if (!_members.ContainsKey(agent))
            {
                _rows.Add(_members[agent] = new Member(agent));
            }
        }

        /// <summary>Removes an agent, which is not called again.</summary>
        public void Remove(IAgent agent)
        {
            if (_members.Remove(agent, out Member? member))
            {
                member.IsRemoved = true;
            }
        }

        /// <summary>Starts a new life for one agent: no memory, and no held action.</summary>
        public void Reset(IAgent agent)
        {
            if (_members.TryGetValue(agent, out Member? member))
            {
                member.NeedsReset = true;
            }
        }

        /// <summary>Runs one physics tick. A <see cref="PolicyException"/> goes to <see cref="Failed"/>, never to the caller.</summary>
        public void Tick() => Tick(0);

        /// <summary>The same for a tick of <paramref name="seconds"/> of game time, with a warning if decisions come at another rate than in training.</summary>
        public void Tick(double seconds)
        {
            DropRemoved();
            if (_policy == null || _rows.Count == 0)
            {
                return;
            }
            IPolicy policy = _policy;
            bool decides = _ticksToDecision-- <= 0;
            PolicyException? failure = Prepare(policy, decides, seconds);
            if (_batch is Batch batch && batch.Count == _rows.Count)
            {
                failure = Run(policy, batch, decides, failure);
            }
            Report(failure, decides);
        }

        /// <summary>Disposes of the policy.</summary>
        public void Dispose() => Policy = null;

        private void DropRemoved()
        {
            // Agents that have joined since the last tick have no row in the batch yet; they come last.
            for (int row = _rows.Count - 1; row >= 0; row--)
            {
                if (!_rows[row].IsRemoved)
                {
                    continue;
                }
                int last = row;
                if (_batch != null && row < _batch.Count)
                {
                    last = _batch.Count - 1;
                    _batch.RemoveAt(row);
                }
                _rows[row] = _rows[last];
                _rows.RemoveAt(last);
            }
        }

        /// <summary>Brings the batch into line with the policy and the crowd.</summary>
        private PolicyException? Prepare(IPolicy policy, bool decides, double seconds)
        {
            try
            {
                _batch?.Resize(_rows.Count);
                if (decides)
                {
                    _ticksToDecision = _batch == null ? 0 : Period(_batch.Description) - 1;
                    PolicyDescription description = policy.Describe();
                    if (_batch == null || !_batch.TryFollow(description))
                    {
                        _batch = new Batch(description, _rows.Count);
                        _batch.Warned += Warn;
                    }
                    _ticksToDecision = Period(description) - 1;
                    CheckInterval(description, Period(description) * seconds);
                }
                return null;
            }
            catch (PolicyException error)
            {
                return error;
            }
        }

        private int Period(PolicyDescription description)
        {
            if (DecisionPeriod > 0 && description.DecisionPeriod is int trained
                && trained != DecisionPeriod && _warnedAbout != (DecisionPeriod, trained))
            {
                _warnedAbout = (DecisionPeriod, trained);
                Warn(
                    $"{Text.Brief(description.Name)} was trained with a decision period of {trained}, but the game's is {DecisionPeriod}. "
                    + "Set it to 0 to use the policy's own.");
            }
            return DecisionPeriod > 0 ? DecisionPeriod : description.DecisionPeriod ?? 1;
        }

        private void CheckInterval(PolicyDescription description, double seconds)
        {
            if (seconds > 0 && description.DecisionSeconds is double trained
                && Math.Abs(seconds - trained) > IntervalTolerance * trained && _warnedAboutSeconds != trained)
            {
                _warnedAboutSeconds = trained;
                Warn(
                    $"{Text.Brief(description.Name)} was trained to decide every {Text.Number(Math.Round(trained * 1000, 1))} ms of game time, "
                    + $"but decides every {Text.Number(Math.Round(seconds * 1000, 1))} ms. Change the tick rate or the decision period.");
            }
        }

        private void Warn(string message) => Warned?.Invoke(message);

        private PolicyException? Run(IPolicy policy, Batch batch, bool decides, PolicyException? failure)
        {
            bool observes = decides && failure == null;
            bool isAnswered = false;
            for (int row = 0; row < batch.Count; row++)
            {
                PolicyException? refusal = Gather(batch, row, observes);
                failure ??= refusal;
            }
            if (_batch != batch)
            {
                // An agent has replaced the policy, or disposed of it.
                return failure;
            }
            if (observes)
            {
                ApplyResets(batch);
                isAnswered = TryDecide(policy, batch, ref failure);
            }
            for (int row = 0; row < batch.Count; row++)
            {
                PolicyException? refusal = Deliver(batch, row, decides, isAnswered);
                failure ??= refusal;
            }
            return failure;
        }

        private PolicyException? Gather(Batch batch, int row, bool observes)
        {
            Member member = _rows[row];
            AgentView view = batch[row];
            (member.MayAct, member.IsSkipped) = (false, false);
            try
            {
                if (!member.IsRemoved && (observes || member.Agent is IMaskedAgent))
                {
                    view.ClearMasks();
                    (member.Agent as IMaskedAgent)?.Mask(view);
                }
                if (observes)
                {
                    batch.ForgetObservations(row);
                    if (!member.IsRemoved)
                    {
                        member.Agent.Observe(view);
                    }
                    if (member.IsRemoved)
                    {
                        batch.FillIn(row);
                    }
                }
                member.MayAct = true;
                return null;
            }
            catch (PolicyException error)
            {
                // Its masks may be incomplete, so no action is known to be safe for it.
                return error;
            }
        }

        private void ApplyResets(Batch batch)
        {
            for (int row = 0; row < batch.Count; row++)
            {
                ApplyReset(batch, row);
            }
        }

        private void ApplyReset(Batch batch, int row)
        {
            if (_rows[row].NeedsReset)
            {
                _rows[row].NeedsReset = false;
                batch[row].Reset();
            }
        }

        /// <summary>Decides for every agent that is not at fault itself, and keeps the first refusal.</summary>
        private bool TryDecide(IPolicy policy, Batch batch, ref PolicyException? failure)
        {
            if (failure == null)
            {
                // Values are looked through only after a refusal, so that a good step does not pay for it.
                failure = Step(policy, batch);
                if (failure?.Code != Codes.BadObservation)
                {
                    return failure == null;
                }
            }
            var skipped = new List<SkippedAgent>();
            for (int row = 0; row < batch.Count; row++)
            {
                if (!_rows[row].MayAct || SkippedAgent.IsNeeded(batch, row))
                {
                    _rows[row].IsSkipped = true;
                    skipped.Add(new SkippedAgent(batch, row));
                }
            }
            if (skipped.Count == 0 || skipped.Count == batch.Count)
            {
                return false;
            }
            PolicyException? shared = Step(policy, batch);
            skipped.ForEach(agent => agent.Restore());
            failure = shared ?? failure;
            return shared == null;
        }

        private PolicyException? Step(IPolicy policy, Batch batch)
        {
            try
            {
                batch.Seed = _seed;
                policy.Step(batch);
                _seed = batch.Seed;
                return null;
            }
            catch (PolicyException error)
            {
                return error;
            }
        }

        private PolicyException? Deliver(Batch batch, int row, bool decides, bool isAnswered)
        {
            Member member = _rows[row];
            ApplyReset(batch, row);
            if (decides && (!isAnswered || member.IsSkipped) && Fallback == Fallback.Neutral)
            {
                Choices.MakeNeutral(batch[row]);
            }
            if (member.IsRemoved || !member.MayAct)
            {
                return null;
            }
            try
            {
                if (batch.HasMasks)
                {
                    Choices.ReplaceMasked(batch[row]);
                }
                member.Agent.Act(batch[row]);
                return null;
            }
            catch (PolicyException error)
            {
                return error;
            }
        }

        private void Report(PolicyException? failure, bool decided)
        {
            PolicyException? before = Error;
            Error = failure ?? (decided ? null : before);
            if (failure != null && failure.Code != before?.Code)
            {
                Failed?.Invoke(failure);
            }
            else if (Error == null && before != null)
            {
                Recovered?.Invoke();
            }
        }

        private sealed class Member
        {
            public Member(IAgent agent) => Agent = agent;

            public IAgent Agent { get; }

            public bool IsRemoved { get; set; }

            public bool NeedsReset { get; set; }

            public bool MayAct { get; set; }

            public bool IsSkipped { get; set; }
        }

        /// <summary>Two records with equal fields are still two agents, and a record's hash changes as it moves.</summary>
        private sealed class ByIdentity : IEqualityComparer<IAgent>
        {
            public bool Equals(IAgent? first, IAgent? second) => ReferenceEquals(first, second);

            public int GetHashCode(IAgent agent) => RuntimeHelpers.GetHashCode(agent);
        }
    }
}
