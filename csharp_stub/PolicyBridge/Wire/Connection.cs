#nullable enable
namespace PolicyBridge.Wire
{
    using System;
    using System.Net;
    using System.Net.Sockets;
    using System.Threading;
    using PolicyBridge.Internal;

    /// <summary>
    /// A socket that connects again by itself and never waits past a deadline. It has no thread: work that
    /// one deadline cuts short goes on in the next call.
    /// </summary>
    internal sealed class Connection : IDisposable
    {
        private const double FirstRetrySeconds = 0.01;
        private const double LastRetrySeconds = 0.25;
        private const double SilenceSeconds = 5;
        private const int ReadBytes = 1 << 16;
        private const int LargeBytes = 1 << 16;

        private readonly string _address;
        private readonly Endpoint _endpoint;
        private readonly Zmtp _zmtp;
        private Socket? _socket;
        private bool _isConnected;
        private double _retrySeconds;
        private Deadline _attemptStart;
        private Deadline _nextAttempt;
        private Deadline? _silenceEnds;
        private string _trouble = "";
        private PolicyException? _refusal;
        private volatile bool _isCancelled;

        public Connection(string address)
        {
            (_address, _endpoint, _zmtp) = (address, new Endpoint(address), new Zmtp(address));
        }

        /// <summary>Counts connections. A new one may reach a server with another policy.</summary>
        public int Generation { get; private set; }

        /// <summary>Waits until a message may be queued.</summary>
        public void Open(Deadline deadline)
        {
            // TCP takes minutes to notice a machine that has vanished, so connect again after a long silence.
            if (_silenceEnds?.HasPassed == true && !(_isConnected && _socket!.Poll(0, SelectMode.SelectRead)))
            {
                Drop("it stayed silent");
            }
            Check(deadline);
            while (_socket == null || !_zmtp.IsReady || _zmtp.Outgoing.Length > 0)
            {
                Check(deadline);
                if (_socket == null)
                {
                    Connect(deadline);
                }
                else
                {
                    Pump(deadline);
                    while (_socket != null && TryRead(out _))
                    {
                        // Only replies that nobody waits for can come before a request has gone out.
                    }
                }
            }
        }

        /// <summary>Starts a message, for <see cref="Write"/> to fill and <see cref="TryReceive"/> to finish sending.</summary>
        public void BeginMessage(int size)
        {
            _silenceEnds ??= Deadline.In(SilenceSeconds);
            _zmtp.BeginMessage(size);
        }

        /// <summary>Small pieces are gathered into one write.</summary>
        public void Write(ReadOnlySpan<byte> piece) => _zmtp.Outgoing.Append(piece);

        /// <summary>Of large rows, only what the socket does not take at once is copied.</summary>
        public void WriteRows(ArraySegment<byte> rows)
        {
            ByteQueue outgoing = _zmtp.Outgoing;
            if (rows.Count >= LargeBytes)
            {
                outgoing.Consume(Offer(outgoing.Segment));
                rows = outgoing.Length == 0 ? rows.Slice(Offer(rows)) : rows;
            }
            outgoing.Append(rows);
        }

        /// <summary>Waits for a message, which holds until the next call. False if the connection was lost.</summary>
        public bool TryReceive(Deadline deadline, out ReadOnlySpan<byte> message)
        {
            while (_socket != null)
            {
                if (TryRead(out message))
                {
                    _retrySeconds = 0;
                    return true;
                }
                Check(deadline);
                Pump(deadline);
            }
            message = default;
            return false;
        }

        /// <summary>Makes the call in progress, and all later ones, fail. Any thread may call it.</summary>
        public void Cancel() => _isCancelled = true;

        public void Check(Deadline deadline)
        {
            if (_isCancelled)
            {
                throw new PolicyException(Codes.Closed, $"{_address}: the client has been disposed.");
            }
            if (deadline.HasPassed)
            {
                throw Timeout();
            }
        }

        public void Dispose() => Drop("the client has been disposed");

        private static int Microseconds(Deadline deadline) => (int)(deadline.NextWait.Ticks / 10);

        /// <summary>Until the next attempt gets through, a peer's refusal stays the true reason.</summary>
        private PolicyException Timeout() => _refusal != null ? new PolicyException(_refusal.Code, _refusal.Message) : new PolicyException(
            Codes.Timeout,
            _isConnected && _zmtp.IsReady
                ? $"{_address}: no answer by the deadline. The server is busy or stuck; look at it, or allow more time."
                : $"{_address}: no connection by the deadline{_trouble}. Check that `policy-bridge serve` is running there.");

        private void Connect(Deadline deadline)
        {
            if (!_nextAttempt.HasPassed)
            {
                // A game should not spend its frame waiting for an attempt that cannot come in time.
                Thread.Sleep(_nextAttempt.IsAfter(deadline) ? throw Timeout() : _nextAttempt.NextWait);
                return;
            }
            try
            {
                if (_endpoint.Next(deadline.NextWait) is IPEndPoint target)
                {
                    _zmtp.Start();
                    _attemptStart = Deadline.In(0);
                    _silenceEnds = Deadline.In(SilenceSeconds);
                    Generation++;
                    _socket = new Socket(target.AddressFamily, SocketType.Stream, ProtocolType.Tcp) { Blocking = false, NoDelay = true };
                    _socket.Connect(target);
                }
            }
            catch (SocketException error) when (!IsPending(error.SocketErrorCode))
            {
                Drop(error.SocketErrorCode.ToString());
            }
            catch (SocketException)
            {
                // The connection is on its way.
            }
        }

        private static bool IsPending(SocketError error) =>
            error == SocketError.WouldBlock || error == SocketError.InProgress || error == SocketError.Interrupted;

        /// <summary>Moves what bytes it can, waiting briefly if there are none.</summary>
        private void Pump(Deadline deadline)
        {
            try
            {
                if (_isConnected || FinishConnecting(_socket!, deadline))
                {
                    Transfer(_socket!, deadline);
                }
            }
            catch (SocketException error)
            {
                Drop(error.SocketErrorCode.ToString());
            }
        }

        private bool FinishConnecting(Socket socket, Deadline deadline)
        {
            // Windows retries a refused connection for two seconds. So that not every tick spends its whole
            // deadline on that, an attempt gets one deadline of waiting, and later calls only look.
            bool isOverdue = _attemptStart.SecondsSinceSet >= deadline.Length;
            bool isWritable = socket.Poll(isOverdue ? 0 : Microseconds(deadline), SelectMode.SelectWrite);
            int error = (int)socket.GetSocketOption(SocketOptionLevel.Socket, SocketOptionName.Error)!;
            _isConnected = error == 0 ? isWritable : throw new SocketException(error);
            return _isConnected || (isOverdue ? throw Timeout() : false);
        }

        private void Transfer(Socket socket, Deadline deadline)
        {
            ByteQueue outgoing = _zmtp.Outgoing;
            if (outgoing.Length > 0)
            {
                int sent = Send(outgoing.Segment, out SocketError sendError);
                outgoing.Consume(Moved(sent, sendError));
            }
            if (outgoing.Length > 0)
            {
                socket.Poll(Microseconds(deadline), SelectMode.SelectWrite);
            }
            if (socket.Poll(outgoing.Length > 0 ? 0 : Microseconds(deadline), SelectMode.SelectRead))
            {
                // Within a reply it grows only when full, so that how the bytes arrive does not decide the garbage.
                ArraySegment<byte> room = _zmtp.Incoming.Room(_zmtp.Incoming.Length == 0 ? ReadBytes : 1);
                int received = socket.Receive(room.Array!, room.Offset, room.Count, SocketFlags.None, out SocketError error);
                if (received == 0 && error == SocketError.Success)
                {
                    Drop("the server hung up");
                    return;
                }
                _zmtp.Incoming.Commit(Moved(received, error));
            }
        }

        /// <summary>How many bytes the socket took. A failure takes none, and <see cref="Transfer"/> meets it again.</summary>
        private int Offer(ArraySegment<byte> bytes) => bytes.Count == 0 ? 0 : Math.Max(Send(bytes, out _), 0);

        private int Send(ArraySegment<byte> bytes, out SocketError error) =>
            _socket!.Send(bytes.Array!, bytes.Offset, bytes.Count, SocketFlags.None, out error);

        private static int Moved(int count, SocketError error) =>
            error == SocketError.Success || IsPending(error) ? Math.Max(count, 0) : throw new SocketException((int)error);

        private bool TryRead(out ReadOnlySpan<byte> message)
        {
            try
            {
                bool found = _zmtp.TryRead(out message);
                _silenceEnds = found ? null : _silenceEnds;
                _refusal = _zmtp.IsReady ? null : _refusal;
                return found;
            }
            catch (PolicyException error)
            {
                Drop("what came was not understood");
                _refusal = _zmtp.IsReady ? null : error;
                throw;
            }
        }

        private void Drop(string reason)
        {
            _socket?.Dispose();
            (_socket, _isConnected, _silenceEnds, _refusal) = (null, false, null, null);
            _trouble = $" ({reason})";
            _nextAttempt = Deadline.In(_retrySeconds);
            _retrySeconds = Math.Clamp(2 * _retrySeconds, FirstRetrySeconds, LastRetrySeconds);
        }
    }
}
