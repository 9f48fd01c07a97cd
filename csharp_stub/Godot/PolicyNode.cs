#nullable enable
namespace PolicyBridge
{
    using System;
    using Godot;

    /// <summary>Drives the agents that are added to its <see cref="Runner"/>, on each physics tick.</summary>
    [GlobalClass]
    public partial class PolicyNode : Node
    {
        private bool _hasStarted;

        /// <summary>Joins the runner's events to the log and the signals.</summary>
        public PolicyNode()
        {
            Runner.Failed += Report;
            Runner.Recovered += () => EmitSignal(SignalName.Recovered);
            Runner.Warned += message => GD.PushWarning($"policy-bridge: {message}");
        }

        /// <summary>A decision failed, and agents took the fallback. A run of failures with one code is reported once.</summary>
        [Signal]
        public delegate void FailedEventHandler(string code, string message);

        /// <summary>Decisions work again.</summary>
        [Signal]
        public delegate void RecoveredEventHandler();

        /// <summary>Where <c>policy-bridge serve</c> listens.</summary>
        [Export]
        public string Address { get; set; } = SocketPolicy.DefaultAddress;

        /// <summary>Which policy, where the server has several.</summary>
        [Export]
        public string PolicyName { get; set; } = "";

        /// <summary>How long a request may wait for the server.</summary>
        [Export(PropertyHint.Range, "1,1000,1,or_greater")]
        public int DeadlineMilliseconds { get; set; } = 10;

        /// <summary>Physics ticks from one decision to the next; 0 takes the policy's own.</summary>
        [Export(PropertyHint.Range, "0,60,1,or_greater")]
        public int DecisionPeriod
        {
            get => Runner.DecisionPeriod;
            set => Runner.DecisionPeriod = value;
        }

        /// <summary>What agents do when a decision fails.</summary>
        [Export]
        public Fallback Fallback
        {
            get => Runner.Fallback;
            set => Runner.Fallback = value;
        }

        /// <summary>The server's token, else POLICY_BRIDGE_TOKEN. It is not exported, so that it stays out of scene files.</summary>
        public string? Token { get; set; }

        /// <summary>Adds, removes and resets agents, and holds the policy and the seed.</summary>
        public PolicyRunner Runner { get; } = new PolicyRunner();

        /// <summary>Uses a compiled policy in place of the server.</summary>
        public void UseCompiled(string description, CompiledCrowdStep step) => Runner.Policy = new CompiledPolicy(description, step);

        /// <summary>The same for a class's <c>Step</c>, which serves one agent at a time and cannot sample.</summary>
        public void UseCompiled(string description, CompiledStep step) => Runner.Policy = new CompiledPolicy(description, step);

        /// <inheritdoc/>
        public override void _PhysicsProcess(double delta)
        {
            // Not in _Ready, so that any other node's _Ready may still change the settings.
            if (!_hasStarted)
            {
                _hasStarted = true;
                ConnectUnlessGivenAPolicy();
            }
            Runner.Tick(delta);
        }

        /// <inheritdoc/>
        public override void _Notification(int what)
        {
            // Not in _ExitTree, which a node also passes through when it is moved.
            if (what == NotificationPredelete)
            {
                Runner.Dispose();
            }
        }

        private void ConnectUnlessGivenAPolicy()
        {
            try
            {
                Runner.Policy ??= new SocketPolicy(Address, PolicyName, Token, TimeSpan.FromMilliseconds(DeadlineMilliseconds));
            }
            catch (PolicyException error)
            {
                Report(error);
            }
        }

        private void Report(PolicyException error)
        {
            if (error.Code == "timeout")
            {
                GD.PushWarning($"policy-bridge: {error.Message}");
            }
            else
            {
                GD.PushError($"policy-bridge: {error.Message}");
            }
            EmitSignal(SignalName.Failed, error.Code, error.Message);
        }
    }
}
