#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Threading;

    using PolicyBridge.Internal;
    using PolicyBridge.Wire;

    /// <summary>
    /// A policy behind <c>policy-bridge serve</c>. It connects on first use, and again whenever it must.
    /// It starts no thread, and callers on several threads take turns.
    /// </summary>
    public sealed class SocketPolicy : IPolicy
    {
        /// <summary>Where a server listens unless told otherwise.</summary>
        public const string DefaultAddress = "tcp://127.0.0.1:5577";

        private readonly object _lock = new object();
        private readonly Connection _connection;
        private readonly RequestWriter _requests;
        private readonly ReplyReader _replies;
        private readonly double _timeoutSeconds;
        private PolicyDescription? _description;
        private int _describedGeneration;
        private long _maxRequestBytes;
        private long _lastId;
        private long _firstOpenDescribe;

        /// <summary>Makes a client, without connecting yet.</summary>
        /// <param name="address">As <c>tcp://HOST:PORT</c>.</param>
        /// <param name="policy">Which policy, where the server has several.</param>
        /// <param name="token">The server's token; the variable POLICY_BRIDGE_TOKEN if left out.</param>
        /// <param name="timeout">The deadline of each call; 5 seconds if left out.</param>
        public SocketPolicy(string address = DefaultAddress, string? policy = null, string? token = null, TimeSpan? timeout = null)
        {
            _timeoutSeconds = timeout?.TotalSeconds ?? 5;
            if (_timeoutSeconds <= 0)
            {
                throw new PolicyException(Codes.BadInput, $"timeout: expected more than 0 seconds, got {Text.Number(_timeoutSeconds)}.");
            }
            token ??= Environment.GetEnvironmentVariable("POLICY_BRIDGE_TOKEN");
            (_connection, _requests, _replies) = (new Connection(address), new RequestWriter(policy, token), new ReplyReader(address));
        }

        /// <inheritdoc/>
        public PolicyDescription Describe()
        {
            Deadline deadline = TakeTurn();
            try
            {
                return Connect(deadline);
            }
            finally
            {
                Monitor.Exit(_lock);
            }
        }

        /// <inheritdoc/>
        /// <remarks>If the server has swapped in a new checkpoint, every agent in the batch starts afresh.</remarks>
        public void Step(Batch batch)
        {
            Deadline deadline = TakeTurn();
            try
            {
                do
                {
                    batch.BeginStep(Connect(deadline));
                    InputWarnings.Check(batch);
                }
                while (batch.Count > 0 && !TryStep(batch, deadline));
            }
            finally
            {
                Monitor.Exit(_lock);
            }
        }

        /// <summary>Closes the socket. A call that waits on another thread fails promptly with <c>closed</c>.</summary>
        public void Dispose()
        {
            _connection.Cancel();
            lock (_lock)
            {
                _connection.Dispose();
            }
        }

        private Deadline TakeTurn()
        {
            Deadline deadline = Deadline.In(_timeoutSeconds);
            while (!Monitor.TryEnter(_lock, deadline.NextWait))
            {
                _connection.Check(deadline);
            }
            return deadline;
        }

        /// <summary>Leaves the connection ready for a request, and returns the description that holds on it.</summary>
        private PolicyDescription Connect(Deadline deadline)
        {
            while (true)
            {
                _connection.Open(deadline);
                if (_description != null && _describedGeneration == _connection.Generation)
                {
                    return _description;
                }
                _requests.Describe(_connection, ++_lastId);

                // Accept the reply to an earlier describe too: under a short deadline, every reply may come late.
                _firstOpenDescribe = _firstOpenDescribe > 0 ? _firstOpenDescribe : _lastId;
                if (TryAwait(_firstOpenDescribe, deadline, out ReadOnlySpan<byte> reply))
                {
                    _firstOpenDescribe = 0;
                    Adopt(_replies.Parse(reply));
                }
            }
        }

        private void Adopt(Json reply)
        {
            Json limits = reply["limits"];
            _maxRequestBytes = limits.IsNull || limits["message_bytes"].IsNull
                ? Limits.MessageBytes
                : Math.Min(limits["message_bytes"].AsLong(1, long.MaxValue), Limits.BatchBytes);
            _description = new PolicyDescription(reply["policy"]);
            _describedGeneration = _connection.Generation;
        }

        /// <summary>False if the request must be sent again: the connection was lost, or the policy has changed.</summary>
        private bool TryStep(Batch batch, Deadline deadline)
        {
            _requests.Step(_connection, ++_lastId, batch, _maxRequestBytes);
            if (!TryAwait(_lastId, deadline, out ReadOnlySpan<byte> reply))
            {
                return false;
            }
            try
            {
                ReplyHeader header = _replies.StepHeader(reply, out ReadOnlySpan<byte> data);
                if (header.Revision != batch.Description.Revision)
                {
                    _description = null;
                    return false;
                }
                header.Deliver(data, batch);
                batch.EndStep(header.Revision);
                return true;
            }
            catch (PolicyException error) when (error.Code == Codes.StaleState && batch.StateRevision != null)
            {
                batch.ForgetState();
                _description = null;
                return false;
            }
        }

        /// <summary>Waits for a reply to a request from <paramref name="firstId"/> on, and drops all others.</summary>
        private bool TryAwait(long firstId, Deadline deadline, out ReadOnlySpan<byte> reply)
        {
            while (_connection.TryReceive(deadline, out reply))
            {
                long id = _replies.Id(reply);
                if (id >= firstId && id <= _lastId)
                {
                    return true;
                }
                if (id == 0)
                {
                    // Throws the server's reason for being unable to read a request.
                    _replies.Parse(reply);
                }
            }
            return false;
        }
    }
}
