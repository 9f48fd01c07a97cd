namespace Harness;

internal sealed class RunnerChecks
{
    private readonly PolicyRunner _runner = new();
    private readonly Counter _counter = new();
    private readonly Wizard _wizard = new(10);
    private readonly List<string> _events = [];

    public RunnerChecks()
    {
        _runner.Policy = _counter.Policy;
        _runner.Failed += error => _events.Add(error.Code);
        _runner.Recovered += () => _events.Add("recovered");
        _runner.Warned += _events.Add;
        _runner.Add(_wizard);
    }

    public void ActionsAreHeldForThePolicysOwnDecisionPeriod()
    {
        _runner.Policy = new Counter(decisionPeriod: 3).Policy;
        Tick(7);
        Check.Sequence(_wizard.Moves, 10, 10, 10, 11, 11, 11, 12);
        Check.Sequence(_events);
    }

    public void AnotherDecisionPeriodIsObeyedWithOneWarning()
    {
        (_runner.Policy, _runner.DecisionPeriod) = (new Counter(decisionPeriod: 8).Policy, 2);
        Tick(5);
        Check.Sequence(_wizard.Moves, 10, 10, 11, 11, 12);
        Check.Equal(true, _events.Single().Contains("period of 8, but the game's is 2"));
    }

    public void AnotherTimeBetweenDecisionsDrawsOneWarning()
    {
        _runner.Policy = new Counter(decisionPeriod: 8).Policy;
        foreach (double ticksPerSecond in new[] { 60, 120 })
        {
            Check.Sequence(_events);
            for (int tick = 0; tick < 24; tick++)
            {
                _runner.Tick(1 / ticksPerSecond);
            }
        }
        Check.Equal(true, _events.Single().Contains("every 125 ms of game time, but decides every 66.7 ms"));
    }

    public void AgentsThatGiveNoMasksDrawOneWarning()
    {
        _runner.Remove(_wizard);
        _runner.Add(new Unmasked(_wizard));
        Tick(3);
        Check.Sequence(_wizard.Moves, 10, 11, 12);
        Check.Equal(true, _events.Single().Contains("'spell' was trained with a mask"));
    }

    public void ARequiredMaskThatIsMissingIsRefused()
    {
        _runner.Policy = new Counter(masks: "required").Policy;
        _runner.Remove(_wizard);
        _runner.Add(new Unmasked(_wizard));
        Tick(2);
        Check.Sequence(_events, "bad_mask");
    }

    public void OneActionsMaskDoesNotStandForAnothers()
    {
        foreach (string need in new[] { "expected", "required" })
        {
            _runner.Policy = new CompiledPolicy(
                $$$"""
                {"name": "two", "revision": "r", "state_size": 0, "can_sample": false,
                 "observations": [{"name": "x", "dtype": "float32", "space": {"type": "box", "shape": [1]}}],
                 "actions": [
                   {"name": "move", "mask_size": 0, "space": {"type": "box", "shape": [1]}},
                   {"name": "spell", "mask_size": 3, "masks": "{{{need}}}", "space": {"type": "discrete", "n": 3}},
                   {"name": "target", "mask_size": 2, "masks": "{{{need}}}", "space": {"type": "discrete", "n": 2}}]}
                """,
                (observations, masks, state, actions) => null);
            Tick(2);
        }
        Check.Equal(true, _events[0].Contains("'target' was trained with a mask"));
        Check.Sequence(_events.Skip(1), "bad_mask");
    }

    public void AHeldChoiceThatBecomesMaskedIsReplaced()
    {
        _runner.Policy = new Counter(decisionPeriod: 3).Policy;
        Tick(1);
        _wizard.Spells = [false, true, false];
        Tick(1);
        Check.Sequence(_wizard.Cast, 3, 2);
    }

    public void AFailureHoldsTheLastActionKeepsMemoryAndIsReportedOnce()
    {
        TickAroundFailures();
        Check.Sequence(_wizard.Moves, 10, 10, 10, 11);
        Check.Sequence(_wizard.Cast, 3, 3, 3, 3);
        Check.Sequence(_events, "bad_output", "recovered");
    }

    public void TheNeutralFallbackStaysWithinBoundsAndMasks()
    {
        (_runner.Fallback, _wizard.Spells) = (Fallback.Neutral, [false, true, true]);
        TickAroundFailures();
        Check.Sequence(_wizard.Moves, 10, 0.5f, 0.5f, 11);
        Check.Sequence(_wizard.Cast, 3, 2, 2, 3);
    }

    public void AHeldFallbackIsNeverMasked()
    {
        Tick(1);
        (_counter.IsBroken, _wizard.Spells) = (true, [true, true, false]);
        Tick(1);
        Check.Sequence(_wizard.Cast, 3, 1);
    }

    public void AnAgentWhoseMaskAllowsNothingDoesNotAct()
    {
        _wizard.Spells = [false, false, false];
        Tick(2);
        Check.Sequence(_wizard.Cast);
        Check.Sequence(_events, "bad_mask");
    }

    public void AWrongObservationSizeGivesOneClearErrorAndTheGameLives()
    {
        _wizard.X = [1, 2];
        Tick(3);
        Check.Equal("observation 'x' of agent 0: expected 1 numbers for the shape [1], got 2.", _runner.Error!.Message);
        _wizard.X = [10];
        Tick(1);
        Check.Sequence(_wizard.Moves, 10);
        Check.Sequence(_events, "bad_observation", "recovered");
    }

    public void OneAgentsNaNLeavesItsMemoryAndTheOthersAlone()
    {
        Wizard other = Join(20);
        TickAroundMistake(() => _wizard.X = [float.NaN]);
        Check.Sequence(_wizard.Moves, 10, 10, 10, 11);
        Check.Sequence(other.Moves, 20, 21, 22, 23);
        Check.Sequence(_events, "bad_observation", "recovered");
    }

    public void OnlyTheAgentAtFaultGoesNeutral()
    {
        Wizard other = Join(20);
        _runner.Fallback = Fallback.Neutral;
        TickAroundMistake(() => _wizard.X = [float.NaN]);
        Check.Sequence(_wizard.Moves, 10, 0.5f, 0.5f, 11);
        Check.Sequence(other.Moves, 20, 21, 22, 23);
    }

    public void OneAgentsRefusedMaskLeavesItsMemoryAndTheOthersAlone()
    {
        Wizard other = Join(20);
        TickAroundMistake(() => _wizard.Spells = [false, false, false]);
        Check.Sequence(_wizard.Moves, 10, 11);
        Check.Sequence(other.Moves, 20, 21, 22, 23);
        Check.Sequence(_events, "bad_mask", "recovered");
    }

    public void AnAgentThatObservesNothingDoesNotStopTheOthers()
    {
        _runner.Add(new Idler());
        Tick(2);
        Check.Sequence(_wizard.Moves, 10, 11);
        Check.Equal(true, _runner.Error!.Message.Contains("missing for agent 1"));
    }

    public void EqualRecordsAreTwoAgentsAndAChangedOneCanBeRemoved()
    {
        Idler first = new(), second = new();
        _runner.Add(first);
        _runner.Add(second);
        Tick(1);
        _runner.Remove(first);
        Tick(1);
        Check.Sequence([first.Acts, second.Acts], 1, 2);
    }

    public void AResetClearsOneAgentsMemoryAndHeldAction()
    {
        _runner.Policy = new Counter(decisionPeriod: 2).Policy;
        Wizard other = Join(20);
        Tick(3);
        _runner.Reset(_wizard);
        Tick(2);
        Check.Sequence(_wizard.Moves, 10, 10, 11, 0.5f, 10);
        Check.Sequence(other.Moves, 20, 20, 21, 21, 22);
    }

    public void MemoryFollowsEachAgentAsOthersComeAndGo()
    {
        Wizard second = Join(20);
        Tick(1);
        Wizard third = Join(30);
        Tick(1);
        Wizard passing = Join(40), fourth = Join(50);
        _runner.Remove(_wizard);
        _runner.Remove(passing);
        Tick(1);
        _runner.Add(_wizard);
        Tick(1);
        Check.Sequence(_wizard.Moves, 10, 11, 10);
        Check.Sequence(second.Moves, 20, 21, 22, 23);
        Check.Sequence(third.Moves, 30, 31, 32);
        Check.Sequence(passing.Moves);
        Check.Sequence(fourth.Moves, 50, 51);
    }

    public void AgentsMayComeAndGoFromTheirCallbacks()
    {
        Wizard victim = Join(float.NaN), child = new(30);
        _wizard.OnObserve = () => _runner.Remove(victim);
        _wizard.OnAct = () => _runner.Add(child);
        child.OnAct = () => _runner.Remove(child);
        Tick(2);
        Check.Sequence(_wizard.Moves, 10, 11);
        Check.Sequence(victim.Moves);
        Check.Sequence(child.Moves, 30);
        Check.Sequence(_events);
    }

    public void AnAgentMayDisposeOfTheRunnerFromItsCallback()
    {
        _wizard.OnObserve = _runner.Dispose;
        Tick(2);
        Check.Sequence(_wizard.Moves);
        Check.Sequence(_events);
    }

    public void ANewPolicyStartsAgentsAfreshAndDisposesOfTheOld()
    {
        IPolicy old = _runner.Policy!;
        Tick(2);
        _runner.Policy = _counter.Policy;
        Tick(1);
        Check.Sequence(_wizard.Moves, 10, 11, 10);
        Check.Refuses("closed", "disposed", () => old.Step(new Batch(old.Describe())));
    }

    public void ASeedIsRefusedByAPolicyThatCannotSample()
    {
        _runner.Seed = 1;
        Tick(1);
        Check.Sequence(_events, "cannot_sample");
    }

    public void ATickMakesNoGarbage() => Check.MakesNoGarbage(_runner.Tick);

    private Wizard Join(float x)
    {
        var wizard = new Wizard(x);
        _runner.Add(wizard);
        return wizard;
    }

    private void TickAroundFailures()
    {
        foreach (bool isBroken in new[] { false, true, true, false })
        {
            _counter.IsBroken = isBroken;
            Tick(1);
        }
    }

    private void TickAroundMistake(Action mistake)
    {
        Tick(1);
        mistake();
        Tick(2);
        (_wizard.X, _wizard.Spells) = ([10], [true, true, true]);
        Tick(1);
    }

    private void Tick(int count)
    {
        for (int i = 0; i < count; i++)
        {
            _runner.Tick();
        }
    }
}
