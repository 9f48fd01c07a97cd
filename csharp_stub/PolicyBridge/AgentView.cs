#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Runtime.InteropServices;
    using PolicyBridge.Internal;

    /// <summary>
    /// One agent's part of a <see cref="Batch"/>. Observations and masks stay until they are set again.
    /// The spans that it returns look into the batch, so the next step changes them.
    /// </summary>
    public readonly struct AgentView
    {
        private readonly Batch _batch;

        internal AgentView(Batch batch, int index) => (_batch, Index) = (batch, index);

        /// <summary>The agent's memory; empty for a policy that has none.</summary>
        public ReadOnlySpan<float> State => MemoryMarshal.Cast<byte, float>(Row(Description.State));

        internal int Index { get; }

        internal PolicyDescription Description => _batch.Description;

        /// <summary>Sets an observation: flat, in row-major order, as the environment gave it in training.</summary>
        public void Observe(string name, ReadOnlySpan<float> values) => Observe(name, MemoryMarshal.AsBytes(values), Dtype.Float32);

        /// <summary>Sets an image that the policy takes as bytes.</summary>
        public void Observe(string name, ReadOnlySpan<byte> values) => Observe(name, values, Dtype.UInt8);

        /// <summary>Sets an observation of integers or choices.</summary>
        public void Observe(string name, ReadOnlySpan<int> values) => Observe(name, MemoryMarshal.AsBytes(values), Dtype.Int32);

        /// <summary>Sets an observation of integers or choices.</summary>
        public void Observe(string name, ReadOnlySpan<long> values) => Observe(name, MemoryMarshal.AsBytes(values), Dtype.Int64);

        /// <summary>Sets an observation that is one number or one choice.</summary>
        public void Observe(string name, double value) =>
            Observe(name, MemoryMarshal.AsBytes(MemoryMarshal.CreateReadOnlySpan(ref value, 1)), Dtype.Float64);

        /// <summary>Says which choices are allowed: branches joined end to end, and a switch as off, then on.</summary>
        public void Mask(string action, ReadOnlySpan<bool> allowed)
        {
            PolicyField field = Description.Action(action, Codes.BadMask);
            Choices.CheckMask(field, allowed, Index);
            MemoryMarshal.AsBytes(allowed).CopyTo(Row(field.Mask!));
            _batch.NoteMask(field);
        }

        /// <summary>Allows every choice again.</summary>
        public void ClearMasks()
        {
            for (int i = 0; i < Description.Actions.Count; i++)
            {
                if (Description.Actions[i].Mask is BatchArray mask)
                {
                    Row(mask).Fill(1);
                }
            }
        }

        /// <summary>A continuous action.</summary>
        public ReadOnlySpan<float> Floats(string action) => MemoryMarshal.Cast<byte, float>(ActionRow(action, isFloat: true));

        /// <summary>An action of choices, switches (0 or 1) or other integers.</summary>
        public ReadOnlySpan<long> Integers(string action) => MemoryMarshal.Cast<byte, long>(ActionRow(action, isFloat: false));

        /// <summary>An action that is one choice or one switch.</summary>
        public int Choice(string action)
        {
            ReadOnlySpan<long> values = Integers(action);
            return values.Length == 1 && values[0] >= int.MinValue && values[0] <= int.MaxValue
                ? (int)values[0]
                : throw new PolicyException(Codes.BadInput, $"action {Text.Brief(action)} is not one choice. Read it with Integers.");
        }

        /// <summary>Starts a new life: clears this agent's memory, and makes its actions neutral.</summary>
        public void Reset()
        {
            Row(Description.State).Clear();
            Choices.MakeNeutral(this);
        }

        /// <summary>Puts back a <see cref="State"/> that was saved from the same policy.</summary>
        public void Restore(ReadOnlySpan<float> state)
        {
            if (state.Length != Description.StateSize)
            {
                throw new PolicyException(Codes.BadState, $"state: expected {Description.StateSize} numbers, got {state.Length}.");
            }
            MemoryMarshal.AsBytes(state).CopyTo(Row(Description.State));
            _batch.StateRevision ??= Description.Revision;
        }

        internal Span<byte> Row(BatchArray tensor) => _batch.Row(tensor, Index);

        private Span<byte> ActionRow(string action, bool isFloat)
        {
            PolicyField field = Description.Action(action, Codes.BadInput);
            return field.IsFloat == isFloat
                ? Row(field.Values)
                : throw new PolicyException(
                    Codes.BadInput,
                    $"action {Text.Brief(action)} holds {(isFloat ? "integers. Read it with Choice or Integers" : "floats. Read it with Floats")}.");
        }

        private void Observe(string name, ReadOnlySpan<byte> values, Dtype given)
        {
            PolicyField field = Description.Observation(name);
            Dtype wanted = field.Values.Dtype;
            Span<byte> row = Row(field.Values);
            int count = values.Length / given.Bytes;

            // After a refusal, neither the old value nor half of the new one may pass for this step's.
            ref bool observed = ref _batch.Observed(Index)[field.Values.Index];
            observed = false;
            if (count != field.Size && !(field.VariableLength && count < field.Size && count % field.Shape[1] == 0))
            {
                string rows = field.VariableLength ? ", or fewer whole rows" : "";
                throw Refuse(field, $"{field.Size} numbers for the shape {Text.Shape(field.Shape)}{rows}, got {count}");
            }
            if (given == Dtype.UInt8 && wanted.IsFloat)
            {
                throw Refuse(field, "floats, got bytes. Scale them as training did, usually by 1/255");
            }
            if (given == wanted)
            {
                values.CopyTo(row);
            }
            else
            {
                for (int i = 0; i < count; i++)
                {
                    double value = given.Read(values, i);
                    wanted.Write(row, i, wanted.Holds(value) ? value : throw Refuse(field, $"{wanted.Name} values, got {Text.Number(value)} at index {i}"));
                }
            }
            row.Slice(count * wanted.Bytes).Clear();
            observed = true;
        }

        private PolicyException Refuse(PolicyField field, string expectation) =>
            new PolicyException(Codes.BadObservation, $"observation {Text.Brief(field.Name)} of agent {Index}: expected {expectation}.");
    }
}
