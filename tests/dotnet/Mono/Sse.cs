using System;
using System.Reflection;

/// <summary>Prints whether the compiled class Brain has chosen its kernels for SSE.</summary>
public static class Sse
{
    public static void Main()
    {
        Type kernels = typeof(Brain).Assembly.GetType("Brain+Kernels+QuadKernels", throwOnError: true);
        Console.WriteLine(kernels.GetField("IsAccelerated", BindingFlags.Public | BindingFlags.Static).GetValue(null));
    }
}
