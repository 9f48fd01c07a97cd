// The class that driver.cs times, over the compiled C as a native plug-in.
using System;
using System.Runtime.InteropServices;

public sealed class Timed
{
    public const int ActionSize = 3;

    private readonly byte[] _workspace = new byte[timed_workspace_size().ToUInt32()];

    public string? StepCrowd(int agents, float[] observations, bool[]? masks, float[]? state, long seed, float[] actions) =>
        timed_step(_workspace, (UIntPtr)agents, observations, IntPtr.Zero, state, seed, actions) == IntPtr.Zero ? null : "refused";

    [DllImport("timed")]
    private static extern UIntPtr timed_workspace_size();

    [DllImport("timed")]
    private static extern IntPtr timed_step(
        byte[] workspace, UIntPtr agents, float[] observations, IntPtr masks, float[]? state, long seed, float[] actions);
}
