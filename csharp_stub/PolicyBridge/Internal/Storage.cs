#nullable enable
namespace PolicyBridge.Internal
{
    using System;

    /// <summary>
    /// Every tensor of a batch in one block. Python reads and writes the block in place, so
    /// bridge/hosting/shared_batch.py must lay it out in the same way.
    /// </summary>
    internal sealed class Storage
    {
        private readonly int[] _offsets;

        public Storage(PolicyDescription description, int capacity)
        {
            _offsets = new int[description.Tensors.Count];
            long bytes = 0;
            foreach (BatchArray tensor in description.Tensors)
            {
                _offsets[tensor.Index] = (int)bytes;
                bytes += BatchArray.Padded((long)tensor.RowBytes * capacity);
                if (bytes > Limits.BatchBytes)
                {
                    throw new PolicyException(
                        Codes.TooLarge,
                        $"a batch may take {Limits.BatchBytes} bytes, and {capacity} agents need more. Use several batches.");
                }
            }
            Block = new byte[bytes];
            Capacity = capacity;
        }

        public byte[] Block { get; }

        public int Capacity { get; }

        public ArraySegment<byte> Segment(BatchArray tensor, int count) =>
            new ArraySegment<byte>(Block, _offsets[tensor.Index], count * tensor.RowBytes);

        public Span<byte> Rows(BatchArray tensor, int first, int count) =>
            Block.AsSpan(_offsets[tensor.Index] + (first * tensor.RowBytes), count * tensor.RowBytes);
    }
}
