// Takes AGENTS STEPS. For each line read, prints the microseconds that a call of the compiled policy takes.
using System;
using System.Diagnostics;
using System.IO;
using System.Runtime.InteropServices;

int agents = int.Parse(args[0]), steps = int.Parse(args[1]);
var policy = new Timed();
float[] observations = MemoryMarshal.Cast<byte, float>(File.ReadAllBytes("observations.bin").AsSpan()).ToArray();
var actions = new float[agents * Timed.ActionSize];
Time(1);
File.WriteAllBytes("actions.bin", MemoryMarshal.AsBytes(actions.AsSpan()).ToArray());

// .NET optimises a method once it has been called often, and then only after a pause.
for (var warming = Stopwatch.StartNew(); warming.ElapsedMilliseconds < 300;) Time(1);
while (Console.ReadLine() != null) Console.WriteLine(FormattableString.Invariant($"@{Time(steps)}"));

double Time(int calls)
{
    long start = Stopwatch.GetTimestamp();
    for (int call = 0; call < calls; call++)
    {
        if (policy.StepCrowd(agents, observations, default, default, -1, actions) is string error) throw new InvalidOperationException(error);
    }
    return (Stopwatch.GetTimestamp() - start) * 1e6 / Stopwatch.Frequency / calls;
}
