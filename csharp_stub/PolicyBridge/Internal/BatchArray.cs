#nullable enable
namespace PolicyBridge.Internal
{
    using System.Linq;
    using System.Text;

    /// <summary>One array of a batch, with a row for each agent, under its name on the wire.</summary>
    internal sealed class BatchArray
    {
        public BatchArray(int index, string name, Dtype dtype, int[] shape)
        {
            (Index, Name, Dtype, Shape) = (index, name, dtype, shape);
            Size = shape.Aggregate(1, (size, axis) => size * axis);
            BeforeRows = Encoding.UTF8.GetBytes($"{{\"name\":{Text.JsonString(name)},\"dtype\":\"{dtype.Name}\",\"shape\":[");
            AfterRows = Encoding.UTF8.GetBytes(string.Concat(shape.Select(axis => $",{axis}")) + "]}");
        }

        /// <summary>Its place among the description's tensors.</summary>
        public int Index { get; }

        public string Name { get; }

        public Dtype Dtype { get; }

        /// <summary>The shape of one row.</summary>
        public int[] Shape { get; }

        public int Size { get; }

        public int RowBytes => Size * Dtype.Bytes;

        /// <summary>Its entry in a request's header, up to the number of rows.</summary>
        public byte[] BeforeRows { get; }

        public byte[] AfterRows { get; }

        /// <summary>Tensors start at multiples of 8 bytes, in a batch and on the wire.</summary>
        public static long Padded(long bytes) => (bytes + 7) & ~7L;
    }
}
