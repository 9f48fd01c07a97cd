namespace Harness;

internal sealed class BatchChecks
{
    private const string Senses = """
        {"name": "senses", "revision": "r", "state_size": 0, "can_sample": false, "observations": [
           {"name": "camera", "dtype": "uint8", "space": {"type": "box", "shape": [1, 2], "dtype": "uint8"}},
           {"name": "gear", "dtype": "int8", "space": {"type": "discrete", "n": 3, "start": -1}},
           {"name": "foes", "dtype": "float32", "space": {"type": "box", "shape": [2, 2]}, "variable_length": true}],
         "actions": [{"name": "echo", "mask_size": 0, "space": {"type": "box", "shape": [7]}}]}
        """;

    private const string Sidecar = """
        {"format_version": 1, "outputs": [{"name": "out", "width": 3}], "actions": [
          {"name": "move", "space": {"type": "Box", "shape": [1], "low": -0.5, "high": 0.5}, "output": "out", "columns": [2], "rules": ["CLIP"]},
          {"name": "jump", "space": {"type": "discrete", "n": 2}, "output": "out", "columns": [0, 1], "rules": ["argmax"]}]}
        """;

    private readonly IPolicy _echo = new CompiledPolicy(Senses, (observations, _, _, actions) => observations.TryCopyTo(actions) ? null : "no room");
    private readonly IPolicy _counter = new Counter().Policy;
    private readonly Batch _batch;

    public BatchChecks()
    {
        _batch = new Batch(_echo.Describe());
        _batch[0].Observe("camera", new byte[] { 0, 255 });
        _batch[0].Observe("gear", -1);
        _batch[0].Observe("foes", new[] { 1, 2, 3, 4 });
    }

    public void EachTypeOfObservationArrivesAndFewerEntitiesArePadded()
    {
        _batch[0].Observe("foes", new[] { 0.5f, 6 });
        _echo.Step(_batch);
        Check.Sequence(_batch[0].Floats("echo").ToArray(), 0, 255, -1, 0.5f, 6, 0, 0);
    }

    public void ACrowdIsOneCallWithItsRowsInterleavedAndItsSeed()
    {
        var calls = new List<string>();
        using var policy = new CompiledPolicy(Senses.Replace("\"can_sample\": false", "\"can_sample\": true"), (agents, observations, _, _, seed, actions) =>
        {
            calls.Add($"{agents} {seed}");
            return observations.TryCopyTo(actions) ? null : "no room";
        });
        _batch.Resize(2);
        _batch[1].Observe("camera", new byte[] { 7, 8 });
        _batch[1].Observe("gear", 1);
        _batch[1].Observe("foes", new[] { 5, 6 });
        policy.Step(_batch);
        _batch.Seed = 0;
        policy.Step(_batch);
        policy.Step(_batch);
        Check.Sequence(calls, "2 -1", "2 0", "2 2783377641436327");
        Check.Sequence([.. _batch[0].Floats("echo"), .. _batch[1].Floats("echo")], 0, 255, -1, 1, 2, 3, 4, 7, 8, 1, 5, 6, 0, 0f);
    }

    public void PixelsUpTo255WhereTrainingSawUpTo1DrawOneWarning()
    {
        const string Camera = """
            {"name": "camera", "revision": "r", "state_size": 0, "can_sample": false,
             "observations": [{"name": "eye", "dtype": "float32", "unit_pixels": true, "space": {"type": "box", "shape": [3, 20, 20]}}],
             "actions": [{"name": "a", "mask_size": 0, "space": {"type": "box", "shape": [1]}}]}
            """;
        using var policy = new CompiledPolicy(Camera, (_, _, _, _) => null);
        var batch = new Batch(policy.Describe());
        var warnings = new List<string>();
        batch.Warned += warnings.Add;
        foreach (float brightness in new[] { 0, 1.5f, 200, 255 })
        {
            batch[0].Observe("eye", Enumerable.Range(0, 1200).Select(i => i < 1000 ? 0 : brightness).ToArray());
            policy.Step(batch);
        }
        Check.Sequence(warnings, "observation 'eye': expected pixels from 0 to 1, got 200. Divide them by 255.");
    }

    public void HalfAnEntityIsRefused() => Check.Refuses("bad_observation", "fewer whole rows", () => _batch[0].Observe("foes", new float[3]));

    public void BytesAreNotTakenForFractions() => Check.Refuses("bad_observation", "1/255", () => _batch[0].Observe("foes", new byte[4]));

    public void FractionsAreNotTakenForBytes() =>
        Check.Refuses("bad_observation", "got 0.5 at index 1", () => _batch[0].Observe("camera", new[] { 1, 0.5f }));

    public void ARefusedObservationDoesNotLeaveTheOldOneInForce()
    {
        Check.Refuses("bad_observation", "got 256", () => _batch[0].Observe("camera", new long[] { 1, 256 }));
        Check.Refuses("bad_observation", "'camera' is missing", () => _echo.Step(_batch));
    }

    public void ANewAgentDoesNotInheritObservations()
    {
        _batch.Resize(0);
        _batch.Resize(1);
        Check.Refuses("bad_observation", "missing for agent 0", () => _echo.Step(_batch));
    }

    public void LetterCaseCountsInNames() => Check.Refuses("bad_observation", "one of 'camera', 'gear'", () => _batch[0].Observe("Gear", 0));

    public void AnActionIsReadOnlyAsWhatItIs()
    {
        Check.Refuses("bad_input", "with Floats", () => _batch[0].Choice("echo"));
        Check.Refuses("bad_input", "one of 'echo'", () => _batch[0].Floats("move"));
    }

    public void ABatchForAnotherPolicyIsRefused() => Check.Refuses("bad_observation", "Make a new Batch", () => _counter.Step(_batch));

    public void ABatchPastTheLimitIsRefused() => Check.Refuses("too_large", "several batches", () => _batch.Resize(int.MaxValue));

    public void ARefusalForOneAgentLeavesTheOthersAsTheyWere()
    {
        var batch = new Batch(_counter.Describe(), 2);
        batch[0].Observe("x", 10);
        batch[1].Observe("x", new[] { float.NaN });
        Check.Refuses("bad_observation", "agent 1", () => _counter.Step(batch));
        Check.Sequence([batch[0].State[0], batch[0].Floats("move")[0]], 0, 0.5f);
    }

    public void AFreshAgentsChoiceIsTheAllowedOneNearestZero()
    {
        var batch = new Batch(new ActionDecoder(Sidecar.Replace("\"n\": 2", "\"n\": 2, \"start\": -1")).Description);
        Check.Equal(0, batch[0].Choice("jump"));
        batch[0].Mask("jump", [true, false]);
        batch[0].Reset();
        Check.Equal(-1, batch[0].Choice("jump"));
    }

    public void OfTwoChoicesEquallyNearZeroTheLowerIsNeutral()
    {
        string sidecar = Sidecar.Replace("\"n\": 2", "\"n\": 3, \"start\": -1").Replace("[0, 1]", "[0, 1, 2]");
        var batch = new Batch(new ActionDecoder(sidecar).Description);
        batch[0].Mask("jump", [true, false, true]);
        batch[0].Reset();
        Check.Equal(-1, batch[0].Choice("jump"));
    }

    public void TheAgentThatTakesARemovedOnesPlaceKeepsItsObservations()
    {
        var batch = new Batch(_counter.Describe(), 2);
        batch[1].Observe("x", 10);
        batch.RemoveAt(0);
        _counter.Step(batch);
        Check.Equal(10, batch[0].Floats("move")[0]);
    }

    public void SavedMemoryCanBeRestored()
    {
        var batch = new Batch(_counter.Describe());
        batch[0].Observe("x", 10);
        batch[0].Restore([5]);
        _counter.Step(batch);
        Check.Equal(15, batch[0].Floats("move")[0]);
        Check.Refuses("bad_state", "got 2", () => batch[0].Restore([1, 2]));
    }

    public void ASidecarMayHaveAByteOrderMarkAndKeywordsInAnyCase()
    {
        var decoder = new ActionDecoder("\uFEFF" + Sidecar.ReplaceLineEndings("\r\n") + "\r\n");
        var batch = new Batch(decoder.Description);
        float[] output = [0, 1, 3];
        Check.MakesNoGarbage(() => decoder.Decode(batch, output));
        Check.Sequence([batch[0].Floats("move")[0], batch[0].Choice("jump")], 0.5f, 1);
    }

    public void ADecodersRefusalChangesNothing()
    {
        var decoder = new ActionDecoder(Sidecar);
        var batch = new Batch(decoder.Description);
        Check.Refuses("bad_output", "NaN", () => decoder.Decode(batch, [float.NaN, 1, 3]));
        Check.Equal(0, batch[0].Floats("move")[0]);
    }

    public void ASidecarThatIsCutShortOrRepeatsAKeyIsRefused()
    {
        for (int length = 0; length < Sidecar.Length; length++)
        {
            Check.Refuses("bad_input", "the sidecar", () => _ = new ActionDecoder(Sidecar[..length]));
        }
        Check.Refuses("bad_input", "twice", () => _ = new ActionDecoder(Sidecar.Replace("\"n\": 2", "\"n\": 2, \"n\": 3")));
    }

    public void AnAddressMustBeTcpWithAPort()
    {
        foreach (string address in new[] { "", "127.0.0.1:5577", "tcp://127.0.0.1", "tcp://127.0.0.1:0", "tcp://*:5577", "ipc://policy" })
        {
            Check.Refuses("bad_input", "tcp://HOST:PORT", () => _ = new SocketPolicy(address));
        }
    }
}
