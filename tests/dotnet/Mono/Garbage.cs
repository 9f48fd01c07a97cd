using System;
using PolicyBridge;

/// <summary>Takes a server's address, and prints the bytes that 100 steps allocate, for one agent and for a large crowd.</summary>
public static class Garbage
{
    public static void Main(string[] arguments)
    {
        using var policy = new SocketPolicy(arguments[0], timeout: TimeSpan.FromSeconds(60));
        foreach (int agents in new[] { 1, 6000 })
        {
            var batch = new Batch(policy.Describe(), agents);
            for (int agent = 0; agent < agents; agent++)
            {
                batch[agent].Observe("obs", new float[4]);
            }
            long before = 0;
            for (int step = -5; step < 100; step++)
            {
                before = step == 0 ? GC.GetAllocatedBytesForCurrentThread() : before;
                policy.Step(batch);
            }
            Console.WriteLine(GC.GetAllocatedBytesForCurrentThread() - before);
        }
    }
}
