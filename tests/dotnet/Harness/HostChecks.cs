using System.Reflection;
using System.Runtime.Loader;
using Python.Runtime;

namespace Harness;

/// <summary>These share one process, which must then exit with 0.</summary>
internal sealed class HostChecks(string samples, string python, string otherPython, string bareEnvironment)
{
    private readonly string _model = Path.Combine(samples, "recurrent.onnx");

    public void PoliciesLoadOnSeveralThreadsAtOnceAndStepOnAnother()
    {
        var policies = new IPolicy[3];
        Check.OnThreads(policies.Length, thread => policies[thread] = new PythonPolicy(_model, python));
        foreach (IPolicy policy in policies)
        {
            Check.Sequence(Play(policy), Play(policies[0]));
        }
        Check.OnThreads(policies.Length, thread => policies[thread].Dispose());
    }

    public void TenTimesAPolicyIsLoadedUsedFromFourThreadsAndDisposed()
    {
        for (int round = 0; round < 10; round++)
        {
            using var policy = new PythonPolicy(_model, python);
            Probe.FromFourThreads(policy);
        }
    }

    public void AStepMakesNoGarbage()
    {
        using var policy = new PythonPolicy(_model, python);
        Probe.MakesNoGarbage(policy);
    }

    public void OneAgentsNaNDoesNotStopTheOthers()
    {
        using var policy = new PythonPolicy(_model, python);
        Probe.SkipsOnlyTheAgentAtFault(policy);
    }

    public void APythonErrorArrivesAsOursWithItsCodeAndMessage()
    {
        Check.Refuses("missing_file", "absent ü.onnx: no such file", () => _ = new PythonPolicy("absent ü.onnx", python));
        Check.Refuses("bad_input", "expected JSON", () => _ = new PythonPolicy(_model, python, actionSpace: "{"));
        using var policy = new PythonPolicy(_model, python);
        Check.Refuses("bad_observation", "'obs'", () => policy.Step(Probe.Observing(policy, float.NaN)));
        Check.Equal(true, Play(policy).Any(value => value != 0));
    }

    public void DisposalWhileOthersStepEndsTheirWorkCleanly()
    {
        var policy = new PythonPolicy(_model, python);
        using var started = new Barrier(3);
        Check.OnThreads(3, thread =>
        {
            Batch batch = Probe.Observing(policy, 1);
            policy.Step(batch);
            started.SignalAndWait();
            if (thread == 0)
            {
                policy.Dispose();
            }
            Check.Refuses("closed", "disposed", () => Probe.Memory(policy, batch, int.MaxValue));
        });
        policy.Dispose();
    }

    public void DisposalFreesTheModel()
    {
        using var first = new PythonPolicy(_model, python);
        int before = LivePolicies();
        using (new PythonPolicy(_model, python))
        {
            Check.Equal(before + 1, LivePolicies());
        }
        Check.Equal(before, LivePolicies());
    }

    public void ASecondPlayLoadsOurAssembliesAgainAndFindsPythonRunning()
    {
        using var first = new PythonPolicy(_model, python);
        for (int play = 0; play < 2; play++)
        {
            var context = new AssemblyLoadContext("play", isCollectible: true);
            context.LoadFromAssemblyPath(typeof(IPolicy).Assembly.Location);
            context.LoadFromAssemblyPath(typeof(PythonPolicy).Assembly.Location);
            Type again = context.LoadFromAssemblyPath(typeof(HostChecks).Assembly.Location).GetType(typeof(HostChecks).FullName!)!;
            MethodInfo load = again.GetMethod(nameof(LoadAndPlay), BindingFlags.NonPublic | BindingFlags.Static)!;
            Check.Sequence((float[])load.Invoke(null, [_model, python])!, Play(first));
            context.Unload();
        }
    }

    public void ASecondEnvironmentIsRefused()
    {
        using var first = new PythonPolicy(_model, python);
        Check.Refuses("bad_input", "can hold only one", () => _ = new PythonPolicy(_model, otherPython));
    }

    public void WhereThereIsNoPythonThePlacesTriedAreListed()
    {
        Check.Refuses("missing_file", Path.Combine(samples, "Scripts/python.exe"), () => _ = new PythonPolicy(_model, samples));
        Check.Refuses("missing_file", "Tried: ", () => _ = new PythonPolicy(_model, "no-such-python"));
        Check.Refuses("bad_input", "got an empty name", () => _ = new PythonPolicy(_model, ""));
        Check.Refuses("bad_input", "cannot be run", () => _ = new PythonPolicy(_model, _model));
    }

    public void APythonWithoutThePackageIsToldHowToGetIt() =>
        Check.Refuses("bad_input", "pip install", () => _ = new PythonPolicy(_model, bareEnvironment));

    public void TheProcessMayExitWhileAThreadStillSteps()
    {
        var policy = new PythonPolicy(_model, python);
        foreach (int agents in new[] { 1, 200, 400 })
        {
            Batch batch = Probe.Observing(policy, 1, agents);
            policy.Step(batch);
            new Thread(() => Probe.Memory(policy, batch, int.MaxValue)) { IsBackground = true }.Start();
        }
    }

    private static float[] Play(IPolicy policy) => Probe.Memory(policy, Probe.Observing(policy, 1), steps: 3);

    private static float[] LoadAndPlay(string model, string python)
    {
        using var policy = new PythonPolicy(model, python);
        return Play(policy);
    }

    private static int LivePolicies()
    {
        using (Py.GIL())
        {
            using PyModule scope = Py.CreateScope();
            scope.Exec("import gc; gc.collect(); live = sum(type(o).__name__ == 'LocalPolicy' for o in gc.get_objects())");
            return scope.Get<int>("live");
        }
    }
}
