using System;
using System.Linq;
using PolicyBridge;

/// <summary>Steps two agents three times through a class that the first release compiled, and prints the last actions.</summary>
public static class Released
{
    public static void Main()
    {
        using var policy = new CompiledPolicy(OldPolicy.Description, new OldPolicy().Step);
        var batch = new Batch(policy.Describe(), agents: 2);
        foreach (PolicyField field in batch.Description.Observations)
        {
            batch[0].Observe(field.Name, Enumerable.Repeat(0.5f, field.Size).ToArray());
            batch[1].Observe(field.Name, Enumerable.Repeat(-1f, field.Size).ToArray());
        }
        for (int step = 0; step < 3; step++)
        {
            policy.Step(batch);
        }
        for (int agent = 0; agent < 2; agent++)
        {
            foreach (PolicyField action in batch.Description.Actions)
            {
                for (int i = 0; i < action.Size; i++)
                {
                    double value = action.IsFloat ? batch[agent].Floats(action.Name)[i] : batch[agent].Integers(action.Name)[i];
                    Console.WriteLine(FormattableString.Invariant($"{value:R}"));
                }
            }
        }
    }
}
