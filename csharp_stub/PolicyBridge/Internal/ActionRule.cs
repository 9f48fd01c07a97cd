#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Linq;
    using System.Runtime.InteropServices;

    /// <summary>How one action comes from the columns of one output.</summary>
    internal sealed class ActionRule
    {
        private readonly PolicyField _action;
        private readonly Rule[] _rules;
        private readonly int[] _columns;
        private readonly Space? _limits;

        public ActionRule(Json entry, PolicyField action, int output, int width)
        {
            (_action, Output) = (action, output);
            _rules = entry["rules"].SelectOrNone(ParseRule);
            Space space = action.Space;
            bool fits = space.Choices > 0
                ? _rules.Length == 0 || Is(Rule.Argmax) || (Is(Rule.Threshold) && Enumerable.Range(0, action.Size).All(i => space.Branch(i) == 2))
                : _rules.All(rule => space.IsFloat && rule != Rule.Argmax && rule != Rule.Threshold);
            if (!fits)
            {
                throw Refuse(
                    entry,
                    $"the rules {Text.Listing(entry["rules"].Select(rule => rule.AsString()))} do not fit its space: a float Box "
                    + "takes tanh, rescale and clip; choices take argmax or, between two, threshold");
            }
            if (_rules.Contains(Rule.Rescale) && !space.IsBounded)
            {
                throw Refuse(entry, "rescale needs finite bounds. Give them");
            }
            _limits = entry["limits"].IsNull ? null : new Space(entry["limits"]);
            if (_limits != null && !(space.IsFloat && _limits.IsFloat && _limits.Size == action.Size))
            {
                throw Refuse(entry, "its limits and its space must be float Boxes of one size");
            }
            _columns = entry["columns"].Select(column => column.AsInt(0, int.MaxValue));
            int needed = Is(Rule.Argmax) ? space.Choices : action.Size;
            if (_columns.Length != needed)
            {
                throw Refuse(entry, $"expected {needed} columns, got {_columns.Length}");
            }
            if (_columns.Max() >= width)
            {
                throw Refuse(entry, $"expected columns below the output's width, {width}, got {_columns.Max()}");
            }
        }

        private enum Rule
        {
            Tanh,
            Rescale,
            Clip,
            Argmax,
            Threshold,
        }

        /// <summary>The index of the output that it reads.</summary>
        public int Output { get; }

        /// <summary>Decodes one agent's row of the output, and keeps the result if told to <paramref name="store"/> it.</summary>
        public void Apply(ReadOnlySpan<float> row, AgentView agent, bool store)
        {
            foreach (int column in _columns)
            {
                if (float.IsNaN(row[column]))
                {
                    throw Refuse(agent, $"expected a number in column {column}, got NaN");
                }
            }
            Space space = _action.Space;
            Span<bool> mask = _action.Mask == null ? default : MemoryMarshal.Cast<byte, bool>(agent.Row(_action.Mask));
            for (int entry = 0, first = 0; entry < _action.Size; entry++)
            {
                double value;
                if (_action.Mask == null)
                {
                    value = Finish(row[_columns[entry]], entry);
                }
                else
                {
                    Span<bool> allowed = mask.Slice(first, space.Branch(entry));
                    value = space.Start(entry)
                        + (Is(Rule.Argmax) ? Argmax(row, first, allowed) : Threshold(row[_columns[entry]], allowed));
                    first += allowed.Length;
                }
                if (!space.Admits(entry, value))
                {
                    throw Refuse(agent, $"expected {space.Admitted(entry)}, got {Text.Number(value)}");
                }
                if (store)
                {
                    _action.Values.Dtype.Write(agent.Row(_action.Values), entry, value);
                }
            }
        }

        private static Rule ParseRule(Json rule) => rule.AsKeyword() switch
        {
            "tanh" => Rule.Tanh,
            "rescale" => Rule.Rescale,
            "clip" => Rule.Clip,
            "argmax" => Rule.Argmax,
            "threshold" => Rule.Threshold,
            _ => throw rule.Expected("'tanh', 'rescale', 'clip', 'argmax' or 'threshold'"),
        };

        private static int Threshold(float score, ReadOnlySpan<bool> allowed) => allowed[1] && (score > 0 || !allowed[0]) ? 1 : 0;

        private bool Is(Rule rule) => _rules.Length == 1 && _rules[0] == rule;

        private int Argmax(ReadOnlySpan<float> row, int first, ReadOnlySpan<bool> allowed)
        {
            int best = -1;
            for (int choice = 0; choice < allowed.Length; choice++)
            {
                if (allowed[choice] && (best < 0 || row[_columns[first + choice]] > row[_columns[first + best]]))
                {
                    best = choice;
                }
            }
            return best;
        }

        private double Finish(double value, int entry)
        {
            double low = _action.Space.Low(entry), high = _action.Space.High(entry);
            foreach (Rule rule in _rules)
            {
                value = rule switch
                {
                    Rule.Tanh => Math.Tanh(value),
                    Rule.Rescale => low + ((value + 1) * (high - low) / 2),
                    _ => Math.Clamp(value, low, high),
                };
            }
            return _limits == null ? value : Math.Clamp(value, _limits.Low(entry), _limits.High(entry));
        }

        private PolicyException Refuse(Json entry, string reason) => entry.Refuse($"action {Text.Brief(_action.Name)}: {reason}");

        private PolicyException Refuse(AgentView agent, string reason) =>
            new PolicyException(Codes.BadOutput, $"action {Text.Brief(_action.Name)} of agent {agent.Index}: {reason}.");
    }
}
