#nullable enable
namespace PolicyBridge.Wire
{
    using System;

    /// <summary>Bytes on their way to or from a socket. It grows to fit, and then makes no garbage.</summary>
    internal sealed class ByteQueue
    {
        private byte[] _bytes = new byte[4096];
        private int _start;

        public int Length { get; private set; }

        public Span<byte> Bytes => _bytes.AsSpan(_start, Length);

        /// <summary>The same for a socket, whose overloads for spans make garbage on Mono.</summary>
        public ArraySegment<byte> Segment => new ArraySegment<byte>(_bytes, _start, Length);

        /// <summary>Free space of at least <paramref name="count"/> bytes, to fill and <see cref="Commit"/>.</summary>
        public ArraySegment<byte> Room(int count)
        {
            if (_start + Length + count > _bytes.Length)
            {
                int needed = Length + count;
                byte[] target = needed > _bytes.Length ? new byte[needed + (Length / 2)] : _bytes;
                Bytes.CopyTo(target);
                (_bytes, _start) = (target, 0);
            }
            return new ArraySegment<byte>(_bytes, _start + Length, _bytes.Length - _start - Length);
        }

        public void Commit(int count) => Length += count;

        public Span<byte> Append(int count)
        {
            Span<byte> added = Room(count).AsSpan(0, count);
            Commit(count);
            return added;
        }

        public void Append(ReadOnlySpan<byte> bytes) => bytes.CopyTo(Append(bytes.Length));

        /// <summary>Drops bytes from the front. Spans of them hold until more is added.</summary>
        public void Consume(int count)
        {
            Length -= count;
            _start = Length == 0 ? 0 : _start + count;
        }

        public void Clear() => Consume(Length);
    }
}
