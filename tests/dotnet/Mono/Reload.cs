using System;
using PolicyBridge;

/// <summary>Takes MODEL PYTHON, and plays three times, each in a new domain, as Unity's editor does.</summary>
public static class Reload
{
    public static void Main(string[] arguments)
    {
        if (!AppDomain.CurrentDomain.IsDefaultAppDomain())
        {
            Play(arguments[0], arguments[1]);
            return;
        }
        for (int play = 0; play < 3; play++)
        {
            AppDomain domain = AppDomain.CreateDomain("play");
            domain.ExecuteAssembly(typeof(Reload).Assembly.Location, arguments);
            AppDomain.Unload(domain);
        }
    }

    private static void Play(string model, string python)
    {
        using var policy = new PythonPolicy(model, python);
        var batch = new Batch(policy.Describe());
        foreach (float lamp in new[] { 1, 0 })
        {
            batch[0].Observe("obs", new[] { 0, lamp, 0 });
            policy.Step(batch);
        }
        Console.WriteLine(batch[0].Choice("action"));
    }
}
