namespace Harness;

/// <summary>A policy that can be worked out by hand: <c>move</c> is x plus the decisions so far, and <c>spell</c> the last allowed.</summary>
internal sealed class Counter(int decisionPeriod = 1, string masks = "expected")
{
    public bool IsBroken { get; set; }

    public IPolicy Policy => new CompiledPolicy(
        $$$"""
        {"name": "counter", "revision": "r", "state_size": 1, "decision_period": {{{decisionPeriod}}}, "can_sample": false,
         "decision_seconds": 0.125,
         "observations": [{"name": "x", "dtype": "float32", "space": {"type": "box", "shape": [1]}}],
         "actions": [
           {"name": "move", "mask_size": 0, "space": {"type": "box", "shape": [1], "low": 0.5}},
           {"name": "spell", "mask_size": 3, "masks": "{{{masks}}}", "space": {"type": "discrete", "n": 3, "start": 1}}]}
        """,
        Step);

    private string? Step(ReadOnlySpan<float> observations, ReadOnlySpan<bool> masks, Span<float> state, Span<float> actions)
    {
        actions[0] = observations[0] + state[0]++;
        actions[1] = 1 + masks.LastIndexOf(true);
        return IsBroken || float.IsNaN(observations[0]) ? "broken" : null;
    }
}

/// <summary>An agent for <see cref="Counter"/> that notes what it was told to do.</summary>
internal sealed class Wizard(float x) : IMaskedAgent
{
    public float[] X { get; set; } = [x];

    public bool[] Spells { get; set; } = [true, true, true];

    public List<float> Moves { get; } = new(1000);

    public List<int> Cast { get; } = new(1000);

    public Action? OnObserve { get; set; }

    public Action? OnAct { get; set; }

    public void Mask(AgentView view) => view.Mask("spell", Spells);

    public void Observe(AgentView view)
    {
        view.Observe("x", X);
        OnObserve?.Invoke();
    }

    public void Act(AgentView view)
    {
        Moves.Add(view.Floats("move")[0]);
        Cast.Add(view.Choice("spell"));
        OnAct?.Invoke();
    }
}

/// <summary>An agent that forgets to observe, and that equals any other with as many acts.</summary>
internal sealed record Idler : IAgent
{
    public int Acts { get; private set; }

    public void Observe(AgentView view)
    {
    }

    public void Act(AgentView view) => Acts++;
}

/// <summary>A wizard that never gives its masks.</summary>
internal sealed class Unmasked(Wizard wizard) : IAgent
{
    public void Observe(AgentView view) => wizard.Observe(view);

    public void Act(AgentView view) => wizard.Act(view);
}
