using System;
using PolicyBridge;

/// <summary>Steps two agents of the sample policy `mixed` through the NativeBrain of docs/csharp.md.</summary>
public static class Native
{
    public static void Main()
    {
        using IPolicy policy = NativeBrain.Open();
        var batch = new Batch(policy.Describe(), agents: 2) { Seed = 7 };
        for (int agent = 0; agent < 2; agent++)
        {
            batch[agent].Observe("coin", new[] { 0.1f, agent });
            batch[agent].Observe("velocity", new float[2]);
            batch[agent].Mask("grab", new[] { agent == 0, agent == 1 });
        }
        policy.Step(batch);
        for (int agent = 0; agent < 2; agent++)
        {
            Console.WriteLine(FormattableString.Invariant($"{batch[agent].Floats("move")[0]:R} {batch[agent].Choice("grab")}"));
        }

        long before = GC.GetAllocatedBytesForCurrentThread();
        for (int step = 0; step < 100; step++)
        {
            policy.Step(batch);
        }
        Console.WriteLine(GC.GetAllocatedBytesForCurrentThread() - before);

        batch[1].Observe("velocity", new[] { 0, float.NaN });
        try
        {
            policy.Step(batch);
        }
        catch (PolicyException error)
        {
            Console.WriteLine($"{error.Code} {error.Message}");
        }
    }
}
