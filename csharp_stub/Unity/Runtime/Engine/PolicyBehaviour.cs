#nullable enable
namespace PolicyBridge
{
    using System;
    using UnityEngine;

    /// <summary>Drives the agents that are added to its <see cref="Runner"/>, on each fixed update.</summary>
    [AddComponentMenu("Policy Bridge/Policy Behaviour")]
    public sealed class PolicyBehaviour : MonoBehaviour
    {
        /// <summary>Where <c>policy-bridge serve</c> listens.</summary>
        [Tooltip("Where `policy-bridge serve` listens.")]
        public string Address = SocketPolicy.DefaultAddress;

        /// <summary>Which policy, where the server has several.</summary>
        [Tooltip("Which policy, where the server has several.")]
        public string PolicyName = "";

        /// <summary>How long a request may wait for the server.</summary>
        [Tooltip("How long a request may wait for the server.")]
        [Min(1)]
        public int DeadlineMilliseconds = 10;

        /// <summary>Fixed updates from one decision to the next; 0 takes the policy's own.</summary>
        [Tooltip("Fixed updates from one decision to the next; 0 takes the policy's own.")]
        [Min(0)]
        public int DecisionPeriod;

        /// <summary>What agents do when a decision fails.</summary>
        [Tooltip("What agents do when a decision fails.")]
        public Fallback Fallback;

        private bool _hasStarted;

        /// <summary>The server's token, else POLICY_BRIDGE_TOKEN. It is not serialised, so that it stays out of scene files.</summary>
        public string? Token { get; set; }

        /// <summary>Adds, removes and resets agents, holds the policy and the seed, and reports failures.</summary>
        public PolicyRunner Runner { get; } = new PolicyRunner();

        /// <summary>Uses a compiled policy in place of the server.</summary>
        public void UseCompiled(string description, CompiledCrowdStep step) => Runner.Policy = new CompiledPolicy(description, step);

        /// <summary>The same for a class's <c>Step</c>, which serves one agent at a time and cannot sample.</summary>
        public void UseCompiled(string description, CompiledStep step) => Runner.Policy = new CompiledPolicy(description, step);

        private void Awake()
        {
            Runner.Failed += Report;
            Runner.Warned += message => Debug.LogWarning($"policy-bridge: {message}", this);
        }

        private void FixedUpdate()
        {
            // Not in Start, so that any other script's Start may still change the settings.
            if (!_hasStarted)
            {
                _hasStarted = true;
                ConnectUnlessGivenAPolicy();
            }
            Runner.DecisionPeriod = DecisionPeriod;
            Runner.Fallback = Fallback;
            Runner.Tick(Time.fixedDeltaTime);
        }

        private void OnDestroy() => Runner.Dispose();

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
                Debug.LogWarning($"policy-bridge: {error.Message}", this);
            }
            else
            {
                Debug.LogError($"policy-bridge: {error.Message}", this);
            }
        }
    }
}
