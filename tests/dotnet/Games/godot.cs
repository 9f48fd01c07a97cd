#nullable enable
using System;
using PolicyBridge;

/// <summary>Takes the rows to replay, an address or "compiled", and the deadline in milliseconds.</summary>
public static class Game
{
    public static void Main(string[] arguments)
    {
        var node = new PolicyNode { Address = arguments[1], DeadlineMilliseconds = int.Parse(arguments[2]) };
        if (arguments[1] == "compiled")
        {
            node.UseCompiled(Brain.Description, new Brain().StepCrowd);
        }
        new Replay(arguments[0]).Play(node.Runner, () => node._PhysicsProcess(1.0 / 60));
        node._Notification((int)Godot.GodotObject.NotificationPredelete);
        Environment.ExitCode = node.Runner.Policy == null ? 0 : 1;
    }
}

// Stand-ins for what the adapter uses of GodotSharp 4, with the real signatures.
namespace Godot
{
    public enum PropertyHint : long
    {
        None,
        Range,
    }

    [AttributeUsage(AttributeTargets.Class)]
    public sealed class GlobalClassAttribute : Attribute
    {
    }

    [AttributeUsage(AttributeTargets.Delegate)]
    public sealed class SignalAttribute : Attribute
    {
    }

    [AttributeUsage(AttributeTargets.Field | AttributeTargets.Property)]
    public sealed class ExportAttribute : Attribute
    {
        public ExportAttribute(PropertyHint hint = PropertyHint.None, string hintString = "")
        {
        }
    }

    public sealed record StringName(string Text);

    public readonly struct Variant
    {
        public static implicit operator Variant(string text) => default;
    }

    public static class GD
    {
        public static void PushError(string message) => Console.Error.WriteLine($"ERROR: {message}");

        public static void PushWarning(string message) => Console.Error.WriteLine($"WARNING: {message}");
    }

    public class GodotObject
    {
        public const long NotificationPredelete = 1;

        public virtual void _Notification(int what)
        {
        }

        public void EmitSignal(StringName signal, params Variant[] args) => Console.Error.WriteLine($"SIGNAL: {signal.Text}");
    }

    public class Node : GodotObject
    {
        public virtual void _PhysicsProcess(double delta)
        {
        }
    }
}

// What Godot's source generator adds for each [Signal].
namespace PolicyBridge
{
    public partial class PolicyNode
    {
        public class SignalName
        {
            public static readonly Godot.StringName Failed = new("Failed");
            public static readonly Godot.StringName Recovered = new("Recovered");
        }
    }
}
