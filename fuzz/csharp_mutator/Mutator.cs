// For fuzz/csharp_replies.py. Takes SEEDS_FOLDER SECONDS FINDINGS_FOLDER, and feeds mutated seeds to the parsers.
// A finding is any exception but PolicyException, a refused reply that changed the batch, or a slow input.
using System.Buffers.Binary;
using System.Diagnostics;
using System.Text;
using System.Text.RegularExpressions;
using PolicyBridge;
using PolicyBridge.Wire;

const int Agents = 2;
string[] words =
[
    "null", "true", "[]", "{}", "[[1]]", "\"\"", "0", "-1", "1", "2", "0.5", "1e39", "-1e400", "NaN", "16777217", "67108865",
    "2147483647", "9223372036854775807", "[0,2147483647,2147483647]", "\"box\"", "\"discrete\"", "\"multi_discrete\"", "\"multi_binary\"",
    "\"int8\"", "\"uint64\"", "\"float64\"", "\"bool\"", "\"argmax\"", "\"threshold\"", "\"rescale\"", "\"__type\"", "\"\\ud800\"",
];
var token = new Regex("""-?\d[\d.e]*|"[^"]*"|\[[^\[\]]*\]|null|true|false""");
var random = new Random(0);
var seeds = Directory.GetFiles(args[0]).Order().Select(path => (Kind: Path.GetExtension(path), Bytes: File.ReadAllBytes(path))).ToArray();
var findings = new HashSet<string>();
long runs = 0, accepted = 0;
// A refused seed would leave the rest of the code unvisited. A sidecar may still refuse our made-up outputs.
foreach ((string kind, byte[] seed) in seeds)
{
    if (kind == ".json")
    {
        _ = new ActionDecoder(Encoding.UTF8.GetString(seed));
    }
    else
    {
        Converse(seed);
    }
}
for (var clock = Stopwatch.StartNew(); clock.Elapsed.TotalSeconds < double.Parse(args[1]); runs++)
{
    (string kind, byte[] seed) = seeds[random.Next(seeds.Length)];
    byte[] input = kind == ".json" ? Mutate(seed) : random.Next(4) == 0 ? MutateBytes(seed) : MutateOneReply(seed);
    TimeSpan start = ProcessorTime();
    try
    {
        Run(kind, input);
        accepted++;
    }
    catch (PolicyException)
    {
    }
    catch (Exception error)
    {
        Keep($"{error.GetType().Name} in {error.TargetSite}", error.ToString(), kind, input);
    }
    if ((ProcessorTime() - start).TotalSeconds > 5)
    {
        Keep("slow", "an input took over 5 seconds", kind, input);
    }
}
Console.WriteLine($"{runs} inputs, {accepted} of them accepted, {findings.Count} findings");
return findings.Count == 0 ? 0 : 1;

// Not the clock, by which a busy machine would make any input slow.
static TimeSpan ProcessorTime()
{
    using var process = Process.GetCurrentProcess();
    return process.TotalProcessorTime;
}

void Keep(string cause, string details, string kind, byte[] input)
{
    if (findings.Add(cause))
    {
        string path = Path.Combine(args[2], $"finding-{findings.Count}{kind}");
        File.WriteAllBytes(path, input);
        Console.WriteLine($"{path}: {details}");
    }
}

void Run(string kind, byte[] input)
{
    if (kind == ".json")
    {
        var decoder = new ActionDecoder(Encoding.UTF8.GetString(input));
        var batch = new Batch(decoder.Description, Agents);
        var widths = PolicyBridge.Internal.Json.Parse(input, "seed", "seed")["outputs"].Items;
        decoder.Decode(batch, widths.DistinctBy(output => output["name"].AsString()).ToDictionary(
            output => output["name"].AsString(),
            output => Enumerable.Repeat(1f, Agents * Math.Min(output["width"].AsInt(0, int.MaxValue), 1000)).ToArray()));
        return;
    }
    Converse(input);
}

// The stream holds a handshake, a description and steps, and arrives in pieces of any size.
void Converse(byte[] stream)
{
    var zmtp = new Zmtp("fuzz");
    var replies = new ReplyReader("fuzz");
    Batch? batch = null;
    zmtp.Start();
    foreach (byte[] piece in stream.Chunk(1 + random.Next(600)))
    {
        zmtp.Incoming.Append(piece);
        while (zmtp.TryRead(out ReadOnlySpan<byte> reply))
        {
            replies.Id(reply);
            if (batch == null)
            {
                batch = new Batch(new PolicyDescription(replies.Parse(reply)["policy"]), Agents);
                continue;
            }
            byte[] before = batch.Storage.Block.ToArray();
            try
            {
                replies.StepHeader(reply, out ReadOnlySpan<byte> data).Deliver(data, batch);
            }
            catch (PolicyException) when (!before.AsSpan().SequenceEqual(batch.Storage.Block))
            {
                throw new InvalidOperationException("a refused reply changed the batch");
            }
        }
    }
}

// Changes one header and mends the sizes around it, so that the change reaches the code beyond the framing.
byte[] MutateOneReply(byte[] stream)
{
    int[] starts = Enumerable.Range(9, stream.Length - 9).Where(i => stream.AsSpan(i).StartsWith("PBB\u0001"u8)).ToArray();
    int start = starts[random.Next(starts.Length)], size = BinaryPrimitives.ReadInt32LittleEndian(stream.AsSpan(start + 4));
    byte[] header = Mutate(stream[(start + 24)..(start + 24 + size)]);
    byte[] result = [.. stream[..(start + 24)], .. header, .. stream[(start + 24 + size)..]];
    BinaryPrimitives.WriteInt32LittleEndian(result.AsSpan(start + 4), header.Length);
    Span<byte> frameSize = result.AsSpan(start - 8);
    BinaryPrimitives.WriteInt64BigEndian(frameSize, BinaryPrimitives.ReadInt64BigEndian(frameSize) + header.Length - size);
    return result;
}

byte[] Mutate(byte[] json)
{
    if (random.Next(5) == 0)
    {
        return MutateBytes(json);
    }
    string text = Encoding.UTF8.GetString(json);
    for (int count = 1 + random.Next(3); count > 0 && token.Matches(text) is { Count: > 0 } tokens; count--)
    {
        Match old = tokens[random.Next(tokens.Count)];
        string word = random.Next(3) == 0 ? tokens[random.Next(tokens.Count)].Value : words[random.Next(words.Length)];
        text = text[..old.Index] + word + text[(old.Index + old.Length)..];
    }
    return Encoding.UTF8.GetBytes(text);
}

byte[] MutateBytes(byte[] bytes)
{
    int at = random.Next(bytes.Length), end = Math.Min(bytes.Length, at + 1 + random.Next(8));
    return random.Next(4) switch
    {
        0 => [.. bytes[..at], (byte)random.Next(256), .. bytes[(at + 1)..]],
        1 => [.. bytes[..at], .. Enumerable.Repeat((byte)0xFF, end - at), .. bytes[end..]],
        2 => [.. bytes[..at], .. bytes[end..]],
        _ => [.. bytes[..end], .. bytes[at..]],
    };
}
