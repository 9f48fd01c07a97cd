#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Linq;

    /// <summary>The values that an observation or an action may take, in the sidecar's form.</summary>
    internal sealed class Space
    {
        private const int MaxStart = 1 << 24;

        private readonly double[] _lows = { double.NegativeInfinity };
        private readonly double[] _highs = { double.PositiveInfinity };
        private readonly int[] _branches = Array.Empty<int>();
        private readonly int[] _starts = { 0 };

        public Space(Json space)
        {
            switch (space["type"].AsKeyword())
            {
                case "box":
                    Shape = ReadShape(space["shape"]);
                    IsFloat = space["dtype"].IsNull
                        || space["dtype"].AsString().StartsWith("float", StringComparison.OrdinalIgnoreCase);
                    _lows = PerEntry(space["low"], bound => bound.IsNull ? double.NegativeInfinity : bound.AsNumber());
                    _highs = PerEntry(space["high"], bound => bound.IsNull ? double.PositiveInfinity : bound.AsNumber());
                    CheckBounds(space);
                    return;
                case "discrete":
                    Shape = Array.Empty<int>();
                    _branches = new[] { Count(space["n"]) };
                    break;
                case "multi_discrete":
                    _branches = space["nvec"].Select(Count);
                    Shape = ShapeOf(space, _branches.Length);
                    break;
                case "multi_binary":
                    _branches = new[] { 2 };
                    Shape = ShapeOf(space, Count(space["n"]));
                    break;
                default:
                    throw space["type"].Expected("'box', 'discrete', 'multi_discrete' or 'multi_binary'");
            }
            _starts = PerEntry(space["start"], start => start.IsNull ? 0 : start.AsInt(-MaxStart, MaxStart));
            long choices = _branches.Length == 1 ? (long)_branches[0] * Size : _branches.Sum(branch => (long)branch);
            Choices = choices <= Limits.FieldSize
                ? (int)choices
                : throw space.Refuse($"expected at most {Limits.FieldSize} choices, got {choices}");
        }

        public int[] Shape { get; }

        public int Size => Shape.Aggregate(1, (size, axis) => size * axis);

        public bool IsFloat { get; }

        /// <summary>The choices of all branches together; 0 for a Box.</summary>
        public int Choices { get; }

        public bool IsBounded => _lows.Concat(_highs).All(bound => !double.IsInfinity(bound));

        public static int Count(Json count) => count.AsInt(1, Limits.FieldSize);

        public static int[] ReadShape(Json axes)
        {
            int[] shape = axes.Select(Count);
            return shape.Length <= Limits.Rank && shape.Aggregate(1.0, (size, axis) => size * axis) <= Limits.FieldSize
                ? shape
                : throw axes.Refuse($"expected at most {Limits.Rank} axes and {Limits.FieldSize} numbers, got more");
        }

        public double Low(int entry) => At(_lows, entry);

        public double High(int entry) => At(_highs, entry);

        /// <summary>How many choices an entry has.</summary>
        public int Branch(int entry) => At(_branches, entry);

        /// <summary>The value of an entry's first choice.</summary>
        public int Start(int entry) => At(_starts, entry);

        /// <summary>Whether a value is a number of the right kind and, for a choice, one that exists. Bounds do not count.</summary>
        public bool Admits(int entry, double value) =>
            (IsFloat ? Dtype.Float32 : Dtype.Int64).Holds(value)
            && (Choices == 0 || (value >= Start(entry) && value < Start(entry) + Branch(entry)));

        /// <summary>What <see cref="Admits"/> asks for, in words.</summary>
        public string Admitted(int entry) =>
            IsFloat ? "a finite number"
            : Choices == 0 ? "an integer"
            : $"a choice from {Text.Number(Start(entry))} to {Text.Number(Start(entry) + Branch(entry) - 1)}";

        public bool HasChoicesOf(Space other) => _branches.SequenceEqual(other._branches) && _starts.SequenceEqual(other._starts);

        private static T At<T>(T[] values, int entry) => values[values.Length == 1 ? 0 : entry];

        private static int[] ShapeOf(Json space, int entries)
        {
            int[] shape = space["shape"].IsNull ? new[] { entries } : ReadShape(space["shape"]);
            return entries > 0 && shape.Aggregate(1, (size, axis) => size * axis) == entries
                ? shape
                : throw space.Refuse($"expected a shape that holds its {entries} entries, got {Text.Shape(shape)}");
        }

        private T[] PerEntry<T>(Json values, Func<Json, T> convert)
        {
            if (!values.IsArray)
            {
                return new[] { convert(values) };
            }
            return values.Items.Count == Size
                ? values.Select(convert)
                : throw values.Refuse($"expected {Size} numbers, got {values.Items.Count}");
        }

        private void CheckBounds(Json space)
        {
            for (int entry = 0; entry < Math.Max(_lows.Length, _highs.Length); entry++)
            {
                if (Low(entry) > High(entry))
                {
                    throw space.Refuse($"expected low <= high, got {Text.Number(Low(entry))} and {Text.Number(High(entry))}");
                }
            }
        }
    }
}
