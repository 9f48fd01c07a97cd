#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Diagnostics;
    using System.Threading;

    /// <summary>
    /// Keeps other threads out of Python while the process exits. onnxruntime then destroys its globals, and a
    /// step that still ran would fail or crash. They are not kept out for good, since the game may wait for one.
    /// </summary>
    internal static class ExitGate
    {
        private static readonly TimeSpan Patience = TimeSpan.FromSeconds(5);
        private static readonly Stopwatch SinceClosing = new Stopwatch();
        private static volatile Thread? _exitingThread;
        private static int _stepsInProgress;

        public static void Enter()
        {
            // Counted before the gate is read, so that Close cannot miss a step that has passed it.
            Interlocked.Increment(ref _stepsInProgress);
            if (_exitingThread != null && _exitingThread != Thread.CurrentThread)
            {
                Leave();
                Thread.Sleep(Math.Max(0, (int)(Patience - SinceClosing.Elapsed).TotalMilliseconds));
                Interlocked.Increment(ref _stepsInProgress);
            }
        }

        public static void Leave() => Interlocked.Decrement(ref _stepsInProgress);

        /// <summary>Returns once the steps in progress have ended. The caller must not hold the GIL, which they need.</summary>
        public static void Close()
        {
            SinceClosing.Restart();
            _exitingThread = Thread.CurrentThread;
            Interlocked.MemoryBarrier();
            SpinWait.SpinUntil(() => Volatile.Read(ref _stepsInProgress) == 0, Patience);
        }
    }
}
