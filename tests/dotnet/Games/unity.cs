#nullable enable
using System;
using System.Reflection;
using PolicyBridge;

/// <summary>Takes the rows to replay, an address or "compiled", and the deadline in milliseconds.</summary>
public static class Game
{
    public static void Main(string[] arguments)
    {
        var behaviour = new PolicyBehaviour { Address = arguments[1], DeadlineMilliseconds = int.Parse(arguments[2]) };
        void Send(string message) => typeof(PolicyBehaviour).GetMethod(message, BindingFlags.Instance | BindingFlags.NonPublic)!.Invoke(behaviour, null);

        Send("Awake");
        if (arguments[1] == "compiled")
        {
            behaviour.UseCompiled(Brain.Description, new Brain().StepCrowd);
        }
        new Replay(arguments[0]).Play(behaviour.Runner, () => Send("FixedUpdate"));
        Send("OnDestroy");
        Environment.ExitCode = behaviour.Runner.Policy == null ? 0 : 1;
    }
}

// Stand-ins for what the adapter uses of UnityEngine, with the real signatures.
namespace UnityEngine
{
    public class Object
    {
    }

    public class MonoBehaviour : Object
    {
    }

    public sealed class AddComponentMenu : Attribute
    {
        public AddComponentMenu(string menuName)
        {
        }
    }

    [AttributeUsage(AttributeTargets.Field)]
    public sealed class MinAttribute : Attribute
    {
        public MinAttribute(float min)
        {
        }
    }

    [AttributeUsage(AttributeTargets.Field)]
    public class TooltipAttribute : Attribute
    {
        public TooltipAttribute(string tooltip)
        {
        }
    }

    public static class Time
    {
        public static float fixedDeltaTime => 0.02f;
    }

    public static class Debug
    {
        public static void LogError(object message, Object context) => Console.Error.WriteLine($"ERROR: {message}");

        public static void LogWarning(object message, Object context) => Console.Error.WriteLine($"WARNING: {message}");
    }
}
