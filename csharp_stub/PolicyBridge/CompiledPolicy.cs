#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using System.Runtime.InteropServices;
    using PolicyBridge.Internal;

    /// <summary>The <c>StepCrowd</c> method of a class written by <c>policy-bridge compile --to csharp</c>.</summary>
    /// <returns>Null for success, or else a message.</returns>
    public delegate string? CompiledCrowdStep(
        int agents, ReadOnlySpan<float> observations, ReadOnlySpan<bool> masks, Span<float> state, long seed, Span<float> actions);

    /// <summary>The <c>Step</c> method of such a class, which serves one agent and cannot sample.</summary>
    /// <returns>Null for success, or else a message.</returns>
    public delegate string? CompiledStep(ReadOnlySpan<float> observations, ReadOnlySpan<bool> masks, Span<float> state, Span<float> actions);

    /// <summary>The function <c>NAME_step</c> of a library built from <c>policy-bridge compile --to c</c>.</summary>
    public delegate IntPtr NativeStep(
        byte[] workspace, UIntPtr agents, ref float observations, ref byte masks, ref float state, long seed, ref float actions);

    /// <summary>A policy that was compiled to C# or to C. It needs no Python, no socket and no reflection.</summary>
    public sealed class CompiledPolicy : IPolicy
    {
        private readonly object _lock = new object();
        private readonly PolicyDescription _description;
        private readonly CompiledCrowdStep _step;
        private readonly int _observationSize;
        private readonly int _maskSize;
        private readonly int _actionSize;
        private float[] _observations = Array.Empty<float>();
        private bool[] _masks = Array.Empty<bool>();
        private float[] _state = Array.Empty<float>();
        private float[] _actions = Array.Empty<float>();
        private bool _disposed;

        /// <summary>For example <c>new CompiledPolicy(Jumper.Description, new Jumper().StepCrowd)</c>.</summary>
        public CompiledPolicy(string description, CompiledCrowdStep step)
            : this(Parse(description), step)
        {
        }

        /// <summary>Steps agents one by one, as a class from a release with no <c>StepCrowd</c> needs.</summary>
        public CompiledPolicy(string description, CompiledStep step)
            : this(Parse(description, canSample: false), OneByOne(step))
        {
        }

        private CompiledPolicy(PolicyDescription description, CompiledCrowdStep step)
        {
            (_description, _step) = (description, step);
            _observationSize = description.Observations.Sum(field => field.Size);
            _maskSize = description.Actions.Sum(field => field.MaskSize);
            _actionSize = description.Actions.Sum(field => field.Size);
        }

        /// <summary>Runs compiled C, such as a Unity native plug-in, through its imported functions.</summary>
        /// <param name="description">What <c>NAME_description()</c> returns.</param>
        /// <param name="workspaceSize">What <c>NAME_workspace_size()</c> returns.</param>
        /// <param name="step"><c>NAME_step</c> itself.</param>
        public static CompiledPolicy FromNative(IntPtr description, UIntPtr workspaceSize, NativeStep step)
        {
            var workspace = new byte[workspaceSize.ToUInt32()];
            PolicyDescription parsed = Parse(Marshal.PtrToStringUTF8(description) ?? "");
            return new CompiledPolicy(parsed, (agents, observations, masks, state, seed, actions) =>
            {
                IntPtr message = step(
                    workspace,
                    new UIntPtr((uint)agents),
                    ref MemoryMarshal.GetReference(observations),
                    ref MemoryMarshal.GetReference(MemoryMarshal.AsBytes(masks)),
                    ref MemoryMarshal.GetReference(state),
                    seed,
                    ref MemoryMarshal.GetReference(actions));
                return message == IntPtr.Zero ? null : Marshal.PtrToStringUTF8(message);
            });
        }

        /// <inheritdoc/>
        public PolicyDescription Describe() => _description;

        /// <inheritdoc/>
        public void Step(Batch batch)
        {
            lock (_lock)
            {
                if (_disposed)
                {
                    throw new PolicyException(Codes.Closed, "the compiled policy has been disposed.");
                }
                batch.BeginStep(_description);
                if (batch.Count == 0)
                {
                    return;
                }
                InputWarnings.Check(batch);

                // A copy, since a class that steps agents one by one may refuse after some have moved on.
                Span<float> state = Room(ref _state, batch, _description.StateSize), actions = Room(ref _actions, batch, _actionSize);
                batch.Rows(_description.State).CopyTo(MemoryMarshal.AsBytes(state));
                if (_step(batch.Count, GatherObservations(batch), GatherMasks(batch), state, batch.Seed ?? -1, actions) is string message)
                {
                    throw Refusal(batch, message);
                }
                MemoryMarshal.AsBytes(state).CopyTo(batch.Rows(_description.State));
                Deliver(actions, batch);
                batch.EndStep(_description.Revision);
            }
        }

        /// <inheritdoc/>
        public void Dispose()
        {
            lock (_lock)
            {
                _disposed = true;
            }
        }

        private static PolicyDescription Parse(string description, bool canSample = true) =>
            new PolicyDescription(Json.Parse(description, "the compiled policy's description", Codes.BadInput), canSample);

        private static CompiledCrowdStep OneByOne(CompiledStep step) => (agents, observations, masks, state, seed, actions) =>
        {
            string? message = seed < 0 ? null
                : "Step cannot sample. Compile the policy again and pass its StepCrowd, or leave the seed out.";
            int inputs = observations.Length / agents, choices = masks.Length / agents;
            int memory = state.Length / agents, outputs = actions.Length / agents;
            for (int agent = 0; agent < agents && message == null; agent++)
            {
                message = step(
                    observations.Slice(agent * inputs, inputs),
                    masks.Slice(agent * choices, choices),
                    state.Slice(agent * memory, memory),
                    actions.Slice(agent * outputs, outputs));
            }
            return message;
        };

        /// <summary>A row of <paramref name="width"/> for each agent. The buffer grows only when the batch does.</summary>
        private static Span<T> Room<T>(ref T[] buffer, Batch batch, int width)
        {
            if (buffer.Length < batch.Count * width)
            {
                buffer = new T[batch.Storage.Capacity * width];
            }
            return buffer.AsSpan(0, batch.Count * width);
        }

        /// <summary>Copies each agent's row of one field into its place in rows of <paramref name="stride"/> bytes.</summary>
        private static void Interleave(Batch batch, BatchArray field, Span<byte> rows, int stride)
        {
            for (int agent = 0; agent < batch.Count; agent++)
            {
                batch.Row(field, agent).CopyTo(rows.Slice(agent * stride));
            }
        }

        private ReadOnlySpan<float> GatherObservations(Batch batch)
        {
            IReadOnlyList<PolicyField> fields = _description.Observations;
            if (fields.Count == 1 && fields[0].Values.Dtype == Dtype.Float32)
            {
                return MemoryMarshal.Cast<byte, float>(batch.Rows(fields[0].Values));
            }
            Span<float> rows = Room(ref _observations, batch, _observationSize);
            for (int i = 0, first = 0; i < fields.Count; first += fields[i++].Size)
            {
                BatchArray field = fields[i].Values;
                if (field.Dtype == Dtype.Float32)
                {
                    Interleave(batch, field, MemoryMarshal.AsBytes(rows.Slice(first)), _observationSize * sizeof(float));
                    continue;
                }
                bool isImage = field.Dtype == Dtype.UInt8;
                for (int agent = 0; agent < batch.Count; agent++)
                {
                    Span<byte> given = batch.Row(field, agent);
                    Span<float> row = rows.Slice((agent * _observationSize) + first, field.Size);
                    for (int entry = 0; entry < row.Length; entry++)
                    {
                        row[entry] = isImage ? given[entry] : (float)field.Dtype.Read(given, entry);
                    }
                }
            }
            return rows;
        }

        private ReadOnlySpan<bool> GatherMasks(Batch batch)
        {
            Span<bool> rows = Room(ref _masks, batch, _maskSize);
            IReadOnlyList<PolicyField> fields = _description.Actions;
            for (int i = 0, first = 0; i < fields.Count; first += fields[i++].MaskSize)
            {
                if (fields[i].Mask is BatchArray mask)
                {
                    Interleave(batch, mask, MemoryMarshal.AsBytes(rows.Slice(first)), _maskSize);
                }
            }
            return rows;
        }

        private void Deliver(ReadOnlySpan<float> actions, Batch batch)
        {
            IReadOnlyList<PolicyField> fields = _description.Actions;
            for (int i = 0, first = 0; i < fields.Count; first += fields[i++].Size)
            {
                Span<byte> rows = batch.Rows(fields[i].Values);
                Span<float> floats = MemoryMarshal.Cast<byte, float>(rows);
                Span<long> integers = MemoryMarshal.Cast<byte, long>(rows);
                (int size, bool isFloat) = (fields[i].Size, fields[i].IsFloat);
                for (int agent = 0, next = 0; agent < batch.Count; agent++)
                {
                    foreach (float value in actions.Slice((agent * _actionSize) + first, size))
                    {
                        if (isFloat)
                        {
                            floats[next++] = value;
                        }
                        else
                        {
                            integers[next++] = (long)value;
                        }
                    }
                }
            }
        }

        /// <summary>Compiled code returns only a message, so this finds the code that a server would give, and the agent.</summary>
        private PolicyException Refusal(Batch batch, string message)
        {
            if (batch.Seed != null && !_description.CanSample)
            {
                return new PolicyException(Codes.CannotSample, message);
            }
            for (int agent = 0; agent < batch.Count; agent++)
            {
                string? code = SkippedAgent.IsNeeded(batch, agent) ? Codes.BadObservation
                    : batch[agent].State.ToArray().All(float.IsFinite) ? null : Codes.BadState;
                if (code != null)
                {
                    return new PolicyException(code, $"agent {agent}: {message}");
                }
            }
            return new PolicyException(Codes.BadOutput, message);
        }
    }
}
