#nullable enable
namespace PolicyBridge.Wire
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using System.Runtime.InteropServices;
    using PolicyBridge.Internal;

    /// <summary>The header of a step that succeeded, which says where each tensor lies after it.</summary>
    internal sealed class ReplyHeader
    {
        private readonly Dictionary<string, Entry> _entries = new Dictionary<string, Entry>();
        private readonly string _source;
        private readonly long _dataBytes;

        public ReplyHeader(ReadOnlySpan<byte> bytes, Json header, string source)
        {
            (Revision, _source) = (header["revision"].AsString(), source);
            Bytes = bytes.ToArray();
            foreach (Json tensor in header["tensors"].Items)
            {
                var entry = new Entry(Dtype.Parse(tensor["dtype"]), tensor["shape"].Select(axis => axis.AsInt(0, int.MaxValue)), (int)_dataBytes);
                double size = entry.Shape.Aggregate((double)entry.Dtype.Bytes, (product, axis) => product * axis);
                if (!(_dataBytes + size <= Limits.MessageBytes))
                {
                    throw tensor.Refuse($"expected at most {Limits.MessageBytes} bytes in all, got more");
                }
                if (!_entries.TryAdd(tensor["name"].AsString(), entry))
                {
                    throw tensor["name"].Expected("a name that no other has");
                }
                _dataBytes += BatchArray.Padded((long)size);
            }
        }

        public byte[] Bytes { get; }

        public string Revision { get; }

        /// <summary>Copies the actions and the state into the batch: all of them, or after a refusal none.</summary>
        public void Deliver(ReadOnlySpan<byte> data, Batch batch)
        {
            if (data.Length != _dataBytes)
            {
                throw Refuse($"expected {_dataBytes} bytes of tensors, got {data.Length}");
            }
            PolicyDescription description = batch.Description;
            bool hasState = description.StateSize > 0;
            if (hasState)
            {
                CheckState(Find(description.State, batch.Count), data, batch.Count * description.StateSize);
            }
            for (int i = 0; i < description.Actions.Count; i++)
            {
                CheckValues(description.Actions[i], data, batch.Count);
            }
            for (int i = 0; i < description.Actions.Count; i++)
            {
                Copy(description.Actions[i].Values, data, batch);
            }
            if (hasState)
            {
                Copy(description.State, data, batch);
            }
        }

        private static bool AllFinite(ReadOnlySpan<float> values)
        {
            foreach (float value in values)
            {
                if (!float.IsFinite(value))
                {
                    return false;
                }
            }
            return true;
        }

        private Entry Find(BatchArray tensor, int agents)
        {
            if (!_entries.TryGetValue(tensor.Name, out Entry? entry))
            {
                throw Refuse($"expected the tensor {Text.Brief(tensor.Name)}, got {Text.Listing(_entries.Keys)}");
            }
            if (entry.Shape.Length == 0 || entry.Shape[0] != agents || !entry.Shape.AsSpan(1).SequenceEqual(tensor.Shape))
            {
                throw Refuse(
                    $"{Text.Brief(tensor.Name)}: expected the shape {Text.Shape(tensor.Shape.Prepend(agents))}, "
                    + $"got {Text.Shape(entry.Shape.Take(Limits.Rank + 1))}");
            }
            return entry.Dtype.IsFloat == tensor.Dtype.IsFloat
                ? entry
                : throw Refuse($"{Text.Brief(tensor.Name)}: expected {tensor.Dtype.Name}, got {entry.Dtype.Name}");
        }

        private void CheckState(Entry entry, ReadOnlySpan<byte> data, int count)
        {
            if (entry.Dtype != Dtype.Float32 || !AllFinite(MemoryMarshal.Cast<byte, float>(data.Slice(entry.Offset)).Slice(0, count)))
            {
                throw Refuse("'state': expected finite float32 numbers, got others");
            }
        }

        private void CheckValues(PolicyField action, ReadOnlySpan<byte> data, int agents)
        {
            Entry entry = Find(action.Values, agents);
            ReadOnlySpan<byte> values = data.Slice(entry.Offset);
            if (entry.Dtype == Dtype.Float32 && AllFinite(MemoryMarshal.Cast<byte, float>(values).Slice(0, agents * action.Size)))
            {
                return;
            }
            for (int i = 0; i < agents * action.Size; i++)
            {
                double value = entry.Dtype.Read(values, i);
                if (!action.Space.Admits(i % action.Size, value))
                {
                    throw Refuse($"action {Text.Brief(action.Name)}: expected {action.Space.Admitted(i % action.Size)}, got {Text.Number(value)}");
                }
            }
        }

        private void Copy(BatchArray tensor, ReadOnlySpan<byte> data, Batch batch)
        {
            Entry entry = _entries[tensor.Name];
            Span<byte> rows = batch.Rows(tensor);
            ReadOnlySpan<byte> values = data.Slice(entry.Offset);
            if (entry.Dtype == tensor.Dtype)
            {
                values.Slice(0, rows.Length).CopyTo(rows);
                return;
            }
            for (int i = 0; i < batch.Count * tensor.Size; i++)
            {
                tensor.Dtype.Write(rows, i, entry.Dtype.Read(values, i));
            }
        }

        private PolicyException Refuse(string reason) => new PolicyException(Codes.BadReply, $"{_source}: {reason}.");

        private sealed class Entry
        {
            public Entry(Dtype dtype, int[] shape, int offset) => (Dtype, Shape, Offset) = (dtype, shape, offset);

            public Dtype Dtype { get; }

            public int[] Shape { get; }

            public int Offset { get; }
        }
    }
}
