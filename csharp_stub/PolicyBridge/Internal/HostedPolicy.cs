#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Runtime.InteropServices;
    using System.Text;

    /// <summary>
    /// A policy in this process's Python, whichever of the two runtimes started the other. A step is one
    /// call to a function pointer from bridge/hosting/host.py, which takes the GIL and works on the batch's
    /// pinned block in place. A call through pythonnet would leave garbage on every step.
    /// </summary>
    internal sealed class HostedPolicy : IPolicy
    {
        private const int SupportedVersion = 1;
        private const int ReportBytes = 4096;
        private const byte Succeeded = 1;
        private const byte Refused = 2;

        [ThreadStatic]
        private static byte[]? _report;

        [ThreadStatic]
        private static int _ticket;

        private readonly object _lock = new object();
        private readonly PolicyDescription _description;
        private readonly PythonStep _step;
        private readonly PythonAct? _act;
        private readonly Action _release;
        private int _users = 1;
        private bool _disposed;

        private HostedPolicy(PolicyDescription description, PythonStep step, PythonAct? act, Action release)
        {
            (_description, _step, _act, _release) = (description, step, act, release);
        }

        /// <summary>Python leaves a status byte in <paramref name="report"/> and, after a refusal, JSON that ends in a zero.</summary>
        [UnmanagedFunctionPointer(CallingConvention.Cdecl)]
        private delegate long PythonStep(
            [In, Out] byte[] block, int capacity, int agents, int hasMasks, long seed, long stateTag, [In, Out] byte[] report);

        /// <summary>Returns the ticket for success. A constant would not do: after an interrupt, the result is left-over memory.</summary>
        [UnmanagedFunctionPointer(CallingConvention.Cdecl)]
        private delegate int PythonAct([In, Out] byte[] block, int ticket);

        /// <summary>Python finds this by name. <paramref name="release"/> keeps the pointers alive until it is called.</summary>
        public static IPolicy Create(int version, string description, long step, long act, Action release)
        {
            if (version != SupportedVersion)
            {
                throw new PolicyException(
                    Codes.UnsupportedVersion,
                    "these C# sources and the Python package come from different releases. Run `policy-bridge install` again.");
            }
            return new HostedPolicy(
                new PolicyDescription(Json.Parse(description, "the hosted policy's description", Codes.Internal)),
                Marshal.GetDelegateForFunctionPointer<PythonStep>(new IntPtr(step)),
                act == 0 ? null : Marshal.GetDelegateForFunctionPointer<PythonAct>(new IntPtr(act)),
                release);
        }

        public PolicyDescription Describe() => _description;

        public void Step(Batch batch)
        {
            lock (_lock)
            {
                _users += _disposed ? throw new PolicyException(Codes.Closed, "the hosted policy has been disposed.") : 1;
            }
            ExitGate.Enter();
            try
            {
                batch.BeginStep(_description);
                if (batch.Count > 0 && !TryAct(batch))
                {
                    Call(batch, _report ??= new byte[ReportBytes]);
                }
            }
            finally
            {
                ExitGate.Leave();
                Leave();
            }
        }

        public void Dispose()
        {
            lock (_lock)
            {
                if (_disposed)
                {
                    return;
                }
                _disposed = true;
            }
            Leave();
        }

        private static PolicyException Refusal(string json)
        {
            Json error = Json.Parse(json, "Python's error", Codes.Internal);
            return new PolicyException(error["code"].AsString(), error["message"].AsString());
        }

        private bool TryAct(Batch batch)
        {
            if (_act == null || batch.Storage.Capacity > 1 || batch.HasMasks || batch.Seed != null || _description.StateSize > 0)
            {
                return false;
            }
            int ticket = _ticket = (_ticket % 1_000_000) + 1;
            return _act(batch.Storage.Block, ticket) == ticket;
        }

        private void Call(Batch batch, byte[] report)
        {
            report[0] = 0;
            long tag = _step(
                batch.Storage.Block, batch.Storage.Capacity, batch.Count, batch.HasMasks ? 1 : 0, batch.Seed ?? -1, batch.StateTag, report);
            if (report[0] != Succeeded)
            {
                throw report[0] == Refused
                    ? Refusal(Encoding.UTF8.GetString(report, 1, Array.IndexOf(report, (byte)0) - 1))
                    : new PolicyException(Codes.Closed, "Python was interrupted.");
            }
            batch.StateTag = tag;
            batch.EndStep(_description.Revision);
        }

        /// <summary>The last user frees Python's objects. That takes the GIL, so it happens outside the lock.</summary>
        private void Leave()
        {
            lock (_lock)
            {
                if (--_users > 0)
                {
                    return;
                }
            }
            _release();
        }
    }
}
