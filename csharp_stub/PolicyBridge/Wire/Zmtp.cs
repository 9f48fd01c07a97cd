#nullable enable
namespace PolicyBridge.Wire
{
    using System;
    using System.Buffers.Binary;
    using System.Text;
    using PolicyBridge.Internal;

    /// <summary>One connection's side of ZMTP 3.1 (ZeroMQ RFC 37), as a DEALER with the NULL mechanism. It does no I/O.</summary>
    internal sealed class Zmtp
    {
        private const int GreetingBytes = 64;
        private const int SignatureAndMajorBytes = 11;
        private const byte More = 1;
        private const byte Long = 2;
        private const byte Command = 4;
        private const int MaxCommandBytes = 1 << 16;
        private const int MaxPingContext = 16;

        private static readonly byte[] Ready = Encoding.ASCII.GetBytes("\u0005READY");
        private static readonly byte[] Dealer = Encoding.ASCII.GetBytes("\u000bSocket-Type\0\0\0\u0006DEALER");
        private static readonly byte[] Ping = Encoding.ASCII.GetBytes("\u0004PING");
        private static readonly byte[] Pong = Encoding.ASCII.GetBytes("\u0004PONG");
        private static readonly byte[] Error = Encoding.ASCII.GetBytes("\u0005ERROR");
        private static readonly byte[] Greeting = MakeGreeting();

        private readonly string _address;
        private bool _isGreeted;
        private bool _afterDelimiter;

        public Zmtp(string address) => _address = address;

        public ByteQueue Incoming { get; } = new ByteQueue();

        public ByteQueue Outgoing { get; } = new ByteQueue();

        /// <summary>Whether the peer's READY has come; libzmq hangs up on a message that is sent earlier.</summary>
        public bool IsReady { get; private set; }

        /// <summary>
        /// Starts a new connection. libzmq hangs up on a whole greeting that names another mechanism,
        /// so only the opening goes now, which draws its greeting, and the rest follows that.
        /// </summary>
        public void Start()
        {
            Incoming.Clear();
            Outgoing.Clear();
            _isGreeted = IsReady = _afterDelimiter = false;
            Outgoing.Append(Greeting.AsSpan(0, SignatureAndMajorBytes));
        }

        /// <summary>Queues what precedes a message. All <paramref name="size"/> bytes must follow before the next read.</summary>
        public void BeginMessage(int size)
        {
            BeginFrame(More, 0);
            BeginFrame(0, size);

            // However much of it has to wait here, a later message of this size then makes no garbage.
            Outgoing.Room(size);
        }

        /// <summary>Works through the incoming bytes as far as the next whole message.</summary>
        public bool TryRead(out ReadOnlySpan<byte> message)
        {
            while ((_isGreeted || TryReadGreeting()) && TryReadFrame(out byte flags, out message))
            {
                if ((flags & Command) != 0)
                {
                    Obey(message);
                    continue;
                }
                bool isDelimiter = (flags & More) != 0;
                if (!IsReady || isDelimiter == _afterDelimiter || (isDelimiter && !message.IsEmpty))
                {
                    throw Refuse("expected an empty frame and then one more, got other frames");
                }
                _afterDelimiter = isDelimiter;
                if (!isDelimiter)
                {
                    return true;
                }
            }
            message = default;
            return false;
        }

        private static byte[] MakeGreeting()
        {
            var greeting = new byte[GreetingBytes];
            (greeting[0], greeting[9], greeting[10], greeting[11]) = (0xFF, 0x7F, 3, 1);
            Encoding.ASCII.GetBytes("NULL").CopyTo(greeting, 12);
            return greeting;
        }

        private bool TryReadGreeting()
        {
            Span<byte> bytes = Incoming.Bytes;
            if ((bytes.Length > 0 && bytes[0] != 0xFF) || (bytes.Length > 10 && (bytes[9] != 0x7F || bytes[10] < 3)))
            {
                throw Refuse("expected a ZeroMQ server, got another kind. Check the port");
            }
            if (bytes.Length < GreetingBytes)
            {
                return false;
            }
            string mechanism = Encoding.ASCII.GetString(bytes.Slice(12, 20)).TrimEnd('\0');
            if (mechanism != "NULL")
            {
                throw Refuse($"the server wants {Text.Brief(mechanism)} security, which this client lacks. Serve with --token");
            }
            Incoming.Consume(GreetingBytes);
            Outgoing.Append(Greeting.AsSpan(SignatureAndMajorBytes));
            QueueCommand(Ready, Dealer);
            return _isGreeted = true;
        }

        private bool TryReadFrame(out byte flags, out ReadOnlySpan<byte> body)
        {
            Span<byte> bytes = Incoming.Bytes;
            flags = bytes.IsEmpty ? (byte)0 : bytes[0];
            body = default;
            int start = (flags & Long) != 0 ? 9 : 2;
            if (bytes.Length < start)
            {
                return false;
            }
            if (flags > (More | Long | Command))
            {
                throw Refuse($"expected a ZeroMQ frame, got the flags {flags}");
            }
            ulong size = start == 2 ? bytes[1] : BinaryPrimitives.ReadUInt64BigEndian(bytes.Slice(1));
            int limit = (flags & Command) != 0 ? MaxCommandBytes : Limits.MessageBytes;
            if (size > (ulong)limit)
            {
                throw Refuse($"expected a reply of at most {limit} bytes, got one of {size}");
            }
            if (bytes.Length < start + (int)size)
            {
                return false;
            }
            body = bytes.Slice(start, (int)size);
            Incoming.Consume(start + body.Length);
            return true;
        }

        private void Obey(ReadOnlySpan<byte> command)
        {
            if (command.StartsWith(Ready))
            {
                IsReady = true;
            }
            else if (command.StartsWith(Error) || !IsReady)
            {
                string reason = Encoding.ASCII.GetString(command.Slice(Math.Min(command.Length, Error.Length + 1)));
                throw Refuse($"the server turned the connection down ({Text.Brief(reason)})");
            }
            else if (command.StartsWith(Ping) && Outgoing.Length < Limits.MessageBytes)
            {
                ReadOnlySpan<byte> context = command.Slice(Math.Min(command.Length, Ping.Length + sizeof(ushort)));
                QueueCommand(Pong, context.Slice(0, Math.Min(context.Length, MaxPingContext)));
            }
        }

        private void QueueCommand(ReadOnlySpan<byte> name, ReadOnlySpan<byte> data)
        {
            BeginFrame(Command, name.Length + data.Length);
            Outgoing.Append(name);
            Outgoing.Append(data);
        }

        private void BeginFrame(byte flags, int size)
        {
            if (size <= byte.MaxValue)
            {
                Span<byte> start = Outgoing.Append(2);
                (start[0], start[1]) = (flags, (byte)size);
            }
            else
            {
                Span<byte> start = Outgoing.Append(9);
                start[0] = (byte)(flags | Long);
                BinaryPrimitives.WriteInt64BigEndian(start.Slice(1), size);
            }
        }

        private PolicyException Refuse(string reason) => new PolicyException(Codes.BadReply, $"{_address}: {reason}.");
    }
}
