using System.Diagnostics;
using System.Net;
using System.Net.Sockets;

namespace Harness;

/// <summary>The server at <paramref name="address"/> has the sample policies <c>recurrent</c> and <c>mixed</c>; a connection to <paramref name="pending"/> never completes.</summary>
internal sealed class SocketChecks(string address, string pending)
{
    private static readonly TimeSpan Patience = TimeSpan.FromSeconds(30);
    private static readonly TimeSpan Never = TimeSpan.FromDays(1);

    private readonly SocketPolicy _policy = new(address, "recurrent", timeout: Patience);

    public void FourThreadsMayShareOneClient() => Probe.FromFourThreads(_policy);

    public void AStepMakesNoGarbage() => Probe.MakesNoGarbage(_policy);

    public void OneAgentsNaNDoesNotStopTheOthers() => Probe.SkipsOnlyTheAgentAtFault(_policy);

    public void NoAgentsIsNoWork() => _policy.Step(new Batch(_policy.Describe(), 0));

    public void LocalhostIsAnAddress()
    {
        using var named = new SocketPolicy(address.Replace("127.0.0.1", "localhost"), "mixed", timeout: Patience);
        Check.Equal("mixed", named.Describe().Name);
    }

    public void EachStepMovesTheSeedOn()
    {
        using var mixed = new SocketPolicy(address, "mixed", timeout: Patience);
        Batch batch = Probe.Observing(mixed, 0);
        batch.Seed = (1L << 53) - 1;
        mixed.Step(batch);
        Check.Equal(2783377641436326, batch.Seed);
    }

    public void ASlowNeighbourDoesNotHoldOthersUp()
    {
        using var stalled = new TcpClient("127.0.0.1", new Uri(address).Port);
        stalled.GetStream().Write([0xFF, 0, 0]);
        Check.Equal(true, Probe.Memory(_policy, Probe.Observing(_policy, 1), steps: 3).Any(value => value != 0));
    }

    public void TwoClientsDisposedWithRequestsPendingReturnAndLeaveNoThread()
    {
        using var silent = new TcpListener(IPAddress.Loopback, 0);
        silent.Start();
        Batch batch = Probe.Observing(_policy, 0);
        int before = OwnThreads();
        for (int round = 0; round < 5; round++)
        {
            SocketPolicy[] clients = [Silent(silent, Never), Silent(silent, Never)];
            Task[] pending = clients.Select(client => Task.Factory.StartNew(
                () => Check.Refuses("closed", "disposed", () => client.Step(batch)), TaskCreationOptions.LongRunning)).ToArray();
            using Socket first = Greet(silent), second = Greet(silent);
            Array.ForEach(clients, client => client.Dispose());
            Check.Equal(true, Task.WaitAll(pending, Patience));
            Check.Refuses("closed", "disposed", () => clients[0].Describe());
        }
        Check.Equal(true, SpinWait.SpinUntil(() => OwnThreads() <= before, Patience));
    }

    public void FramesKeepAdvancingWhileTheServerIsSilentAndTheErrorNamesIt()
    {
        using var silent = new TcpListener(IPAddress.Loopback, 0);
        silent.Start();
        using var runner = new PolicyRunner { Policy = Silent(silent, TimeSpan.FromMilliseconds(5)) };
        var errors = new List<PolicyException>();
        runner.Failed += errors.Add;
        runner.Add(new Wizard(0));
        for (int tick = 0; tick < 10; tick++)
        {
            runner.Tick();
        }
        Check.Equal("timeout", errors.Single().Code);
        Check.Equal(true, errors[0].Message.Contains(silent.LocalEndpoint.ToString()!));
    }

    public void APendingConnectionCostsOneDeadlineAndNotOneForEachTick()
    {
        using var policy = new SocketPolicy(pending, timeout: TimeSpan.FromSeconds(0.3));
        var clock = Stopwatch.StartNew();
        for (int tick = 0; tick < 30; tick++)
        {
            Check.Refuses("timeout", "no connection", () => policy.Describe());
        }
        Check.Equal(true, clock.Elapsed.TotalSeconds is > 0.25 and < 15 * 0.3);
    }

    public void APeersRefusalStaysTheReasonBetweenAttempts()
    {
        using var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        using SocketPolicy policy = Silent(listener, TimeSpan.FromMilliseconds(2));
        var peers = new List<Socket>();
        var codes = new List<string>();
        while (peers.Count < 5)
        {
            if (listener.Pending())
            {
                peers.Add(listener.AcceptSocket());
                peers[^1].Send([0xFF, .. new byte[8], 0x7F, 3, 1, .. "CURVE"u8, .. new byte[47]]);
            }
            try
            {
                policy.Describe();
            }
            catch (PolicyException error)
            {
                codes.Add(error.Code);
            }
        }
        peers.ForEach(peer => peer.Dispose());
        Check.Sequence(codes.SkipWhile(code => code == "timeout").Distinct(), "bad_reply");
    }

    private static SocketPolicy Silent(TcpListener listener, TimeSpan timeout) => new($"tcp://{listener.LocalEndpoint}", timeout: timeout);

    /// <summary>Accepts a client and shakes hands, then waits until its request begins to arrive.</summary>
    private static Socket Greet(TcpListener listener)
    {
        Socket peer = listener.AcceptSocket();
        peer.Send([0xFF, .. new byte[8], 0x7F, 3, 1, .. "NULL"u8, .. new byte[48], 4, 6, 5, .. "READY"u8]);
        new NetworkStream(peer).ReadExactly(new byte[64 + 30 + 1]);
        return peer;
    }

    /// <summary>The runtime's workers come and go as they please; on Linux, their names tell them apart.</summary>
    private static int OwnThreads() => OperatingSystem.IsLinux()
        ? Directory.GetDirectories("/proc/self/task").Count(task => !NameOf(task).StartsWith(".NET T"))
        : Process.GetCurrentProcess().Threads.Count;

    private static string NameOf(string task)
    {
        try
        {
            return File.ReadAllText($"{task}/comm");
        }
        catch (IOException)
        {
            return "ended";
        }
    }
}
