#nullable enable
namespace PolicyBridge.Wire
{
    using System;
    using System.Buffers.Text;
    using System.Text;
    using PolicyBridge.Internal;

    /// <summary>Writes binary requests. A header is put together from ready bytes, so any batch costs no garbage.</summary>
    internal sealed class RequestWriter
    {
        private static readonly byte[] DescribeEnd = Encoding.UTF8.GetBytes("\"op\":\"describe\"}");
        private static readonly byte[] TensorsStart = Encoding.UTF8.GetBytes("\"op\":\"step\",\"tensors\":[");
        private static readonly byte[] StepEnd = Encoding.UTF8.GetBytes("]}");
        private static readonly byte[] Padding = new byte[8];

        private readonly ByteQueue _header = new ByteQueue();
        private readonly byte[] _start;
        private string? _revision;
        private byte[] _revisionMember = Array.Empty<byte>();

        public RequestWriter(string? policy, string? token)
        {
            _start = Encoding.UTF8.GetBytes("{" + Member("policy", policy) + Member("token", token));
        }

        public void Describe(Connection connection, long id)
        {
            _header.Clear();
            _header.Append(_start);
            _header.Append(DescribeEnd);
            PadHeader();
            BeginMessage(connection, Envelope.Bytes + _header.Length, id, null);
        }

        public void Step(Connection connection, long id, Batch batch, long maxBytes)
        {
            long size = Envelope.Bytes + BuildStepHeader(batch);
            if (size > maxBytes)
            {
                // The server would hang up without a word.
                throw new PolicyException(
                    Codes.TooLarge, $"a request may take {maxBytes} bytes, and {batch.Count} agents need {size}. Use several batches.");
            }
            BeginMessage(connection, (int)size, id, batch.Seed);
            for (int i = 0; i < batch.Description.Tensors.Count; i++)
            {
                if (Travels(batch, i))
                {
                    ArraySegment<byte> rows = batch.Storage.Segment(batch.Description.Tensors[i], batch.Count);
                    connection.WriteRows(rows);
                    connection.Write(Padding.AsSpan(0, (int)BatchArray.Padded(rows.Count) - rows.Count));
                }
            }
        }

        private static string Member(string key, string? value) =>
            string.IsNullOrEmpty(value) ? "" : $"\"{key}\":{Text.JsonString(value)},";

        private static bool SendsState(Batch batch) => batch.Description.StateSize > 0 && batch.StateRevision != null;

        private static bool Travels(Batch batch, int index)
        {
            BatchArray tensor = batch.Description.Tensors[index];
            bool isObservation = index < batch.Description.Observations.Count;
            return isObservation || (tensor == batch.Description.State ? SendsState(batch) : tensor.Dtype == Dtype.Bool && batch.HasMasks);
        }

        /// <summary>Returns the size of the header and the tensors together.</summary>
        private long BuildStepHeader(Batch batch)
        {
            _header.Clear();
            _header.Append(_start);
            if (SendsState(batch))
            {
                if (_revision != batch.StateRevision)
                {
                    _revision = batch.StateRevision;
                    _revisionMember = Encoding.UTF8.GetBytes(Member("revision", _revision));
                }
                _header.Append(_revisionMember);
            }
            _header.Append(TensorsStart);
            long dataBytes = 0;
            for (int i = 0; i < batch.Description.Tensors.Count; i++)
            {
                if (Travels(batch, i))
                {
                    BatchArray tensor = batch.Description.Tensors[i];
                    _header.Append(dataBytes > 0 ? 1 : 0).Fill((byte)',');
                    _header.Append(tensor.BeforeRows);
                    Utf8Formatter.TryFormat(batch.Count, _header.Room(10), out int digits);
                    _header.Commit(digits);
                    _header.Append(tensor.AfterRows);
                    dataBytes += BatchArray.Padded(batch.Rows(tensor).Length);
                }
            }
            _header.Append(StepEnd);
            PadHeader();
            return _header.Length + dataBytes;
        }

        private void PadHeader() => _header.Append((int)BatchArray.Padded(_header.Length) - _header.Length).Fill((byte)' ');

        private void BeginMessage(Connection connection, int size, long id, long? seed)
        {
            Span<byte> envelope = stackalloc byte[Envelope.Bytes];
            Envelope.Write(envelope, _header.Length, id, seed);
            connection.BeginMessage(size);
            connection.Write(envelope);
            connection.Write(_header.Bytes);
        }
    }
}
