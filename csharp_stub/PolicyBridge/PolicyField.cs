#nullable enable
namespace PolicyBridge
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using PolicyBridge.Internal;

    /// <summary>A named observation or action.</summary>
    public sealed class PolicyField
    {
        internal PolicyField(string name, Space space, BatchArray values, BatchArray? mask = null, bool variableLength = false)
        {
            (Name, Space, Values, Mask, VariableLength) = (name, space, values, mask, variableLength);
            Shape = Array.AsReadOnly(values.Shape);
        }

        /// <summary>The name that it had in training. Letter case counts.</summary>
        public string Name { get; }

        /// <summary>One agent's shape; empty for a single choice.</summary>
        public IReadOnlyList<int> Shape { get; }

        /// <summary>How many numbers one agent has.</summary>
        public int Size => Values.Size;

        /// <summary>Whether it holds floats, and not choices, switches, bytes or other integers.</summary>
        public bool IsFloat => Values.Dtype.IsFloat;

        /// <summary>The length of an action's mask; 0 if it takes none.</summary>
        public int MaskSize => Mask?.Size ?? 0;

        internal Space Space { get; }

        internal BatchArray Values { get; }

        internal BatchArray? Mask { get; }

        internal bool VariableLength { get; }

        /// <summary>Whether it is an image of floats that training saw from 0 to 1.</summary>
        internal bool HasUnitPixels { get; set; }

        internal bool ExpectsMask { get; set; }

        internal bool RequiresMask { get; set; }

        internal bool HasWarned { get; set; }

        /// <summary>The name, the type and the shape.</summary>
        public override string ToString() => $"{Name}: {Values.Dtype.Name}{Text.Shape(Shape)}";

        internal bool Matches(PolicyField other) =>
            Name == other.Name && Values.Dtype == other.Values.Dtype && Shape.SequenceEqual(other.Shape)
            && MaskSize == other.MaskSize && Space.HasChoicesOf(other.Space);
    }
}
