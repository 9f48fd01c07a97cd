#nullable enable
namespace PolicyBridge.Wire
{
    using System;
    using System.Diagnostics;

    /// <summary>A moment on the monotonic clock.</summary>
    internal readonly struct Deadline
    {
        private readonly double _seconds;

        private Deadline(double seconds, double length) => (_seconds, Length) = (seconds, length);

        /// <summary>How many seconds it allowed when it was set.</summary>
        public double Length { get; }

        public double SecondsSinceSet => Now - _seconds + Length;

        public double SecondsLeft => Math.Max(0, _seconds - Now);

        public bool HasPassed => Now >= _seconds;

        /// <summary>How long one wait may last: short, so that disposal is noticed promptly.</summary>
        public TimeSpan NextWait => TimeSpan.FromTicks((long)(Math.Min(SecondsLeft, 0.02) * TimeSpan.TicksPerSecond));

        private static double Now => (double)Stopwatch.GetTimestamp() / Stopwatch.Frequency;

        public static Deadline In(double seconds) => new Deadline(Now + seconds, seconds);

        public bool IsAfter(Deadline other) => _seconds > other._seconds;
    }
}
