#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Collections.Generic;
    using System.Globalization;
    using System.Runtime.Serialization.Json;
    using System.Text;
    using System.Xml;

    /// <summary>
    /// A JSON value, read by the reader that .NET Standard has. An absent member reads as null, and
    /// a value of the wrong type is refused by its path.
    /// </summary>
    internal sealed class Json
    {
        private readonly Origin _origin;
        private readonly Json? _parent;
        private readonly string? _key;
        private readonly string _type;
        private string _text = "";
        private List<Json>? _children;

        private Json(Origin origin, Json? parent, string? key, string type)
        {
            (_origin, _parent, _key, _type) = (origin, parent, key, type);
        }

        public bool IsNull => _type == "null";

        public bool IsArray => _type == "array";

        /// <summary>For a flag that may be left out.</summary>
        public bool IsTrue => !IsNull && AsBool();

        public bool IsObject => _type == "object";

        public IReadOnlyList<Json> Items => Children("array");

        public IReadOnlyList<Json> Members => Children("object");

        /// <summary>Its name, if it is a member of an object.</summary>
        public string Key => _key ?? "";

        private string Path => _parent == null ? ""
            : _key == null ? $"{_parent.Path}[{_parent._children!.IndexOf(this)}]"
            : $"{_parent.Path}.{_key}".TrimStart('.');

        public Json this[string key]
        {
            get
            {
                Json? found = null;
                foreach (Json member in Children("object"))
                {
                    if (member._key == key)
                    {
                        found = found == null ? member : throw member.Refuse("expected the key once, got it twice");
                    }
                }
                return found ?? new Json(_origin, this, key, "null");
            }
        }

        /// <summary>Parses text. Its faults get <paramref name="code"/>, and are said to lie in <paramref name="source"/>.</summary>
        public static Json Parse(string text, string source, string code) =>
            Parse(Encoding.UTF8.GetBytes(text.TrimStart('\uFEFF')), source, code);

        public static Json Parse(ReadOnlySpan<byte> utf8, string source, string code)
        {
            if (utf8.Length > Limits.JsonBytes)
            {
                throw new PolicyException(
                    Codes.TooLarge, $"{source}: expected at most {Limits.JsonBytes} bytes of JSON, got {utf8.Length}.");
            }
            var origin = new Origin(source, code);
            try
            {
                return ReadWhole(utf8, origin);
            }
            catch (Exception error) when (!(error is PolicyException || error is OutOfMemoryException))
            {
                // The reader documents XmlException, but broken text draws several other types from it.
                throw new PolicyException(code, $"{source}: expected JSON, got other text ({error.Message})", error);
            }
        }

        public string AsString() => _type == "string" ? _text : throw Expected("a string");

        /// <summary>Trimmed and in lower case, as Python reads a keyword.</summary>
        public string AsKeyword() => AsString().Trim().ToLowerInvariant();

        public bool AsBool() => _type == "boolean" ? _text == "true" : throw Expected("true or false");

        public double AsNumber() =>
            _type == "number"
            && double.TryParse(_text, NumberStyles.Float, CultureInfo.InvariantCulture, out double number)
            && !double.IsNaN(number)
                ? number
                : throw Expected("a number");

        public long AsLong(long low, long high)
        {
            double number = AsNumber();
            return number >= low && number <= high && number == Math.Floor(number)
                ? (long)number
                : throw Expected(FormattableString.Invariant($"an integer from {low} to {high}"));
        }

        public int AsInt(int low, int high) => (int)AsLong(low, high);

        public T[] Select<T>(Func<Json, T> convert)
        {
            var converted = new T[Items.Count];
            for (int i = 0; i < converted.Length; i++)
            {
                converted[i] = convert(Items[i]);
            }
            return converted;
        }

        /// <summary>An array that may be left out.</summary>
        public T[] SelectOrNone<T>(Func<Json, T> convert) => IsNull ? Array.Empty<T>() : Select(convert);

        public PolicyException Expected(string what) => Refuse($"expected {what}, got {Describe()}");

        public PolicyException Refuse(string reason) =>
            new PolicyException(_origin.Code, $"{_origin.Source}: {(_parent == null ? "" : Path + ": ")}{reason}.");

        /// <summary>The reader forgives text that is cut short, so it is given <c>[text,0]</c> and must find the 0.</summary>
        private static Json ReadWhole(ReadOnlySpan<byte> utf8, Origin origin)
        {
            var wrapped = new byte[utf8.Length + 4];
            wrapped[0] = (byte)'[';
            utf8.CopyTo(wrapped.AsSpan(1));
            Encoding.ASCII.GetBytes(",0]", wrapped.AsSpan(1 + utf8.Length));
            using XmlDictionaryReader reader = JsonReaderWriterFactory.CreateJsonReader(
                wrapped, 0, wrapped.Length, Encoding.UTF8, XmlDictionaryReaderQuotas.Max, null);
            reader.Read();
            reader.ReadStartElement();
            Json whole = Read(reader, origin, null, 0);
            bool ends = reader.NodeType == XmlNodeType.Element && reader.ReadElementContentAsString() == "0"
                && reader.NodeType == XmlNodeType.EndElement && !reader.Read();
            return ends ? whole : throw new XmlException("It is cut short, or more follows it.");
        }

        private static Json Read(XmlDictionaryReader reader, Origin origin, Json? parent, int depth)
        {
            if (depth > Limits.JsonDepth || ++origin.Values > Limits.JsonValues)
            {
                throw new PolicyException(
                    origin.Code,
                    $"{origin.Source}: expected JSON of at most {Limits.JsonValues} values, "
                    + $"nested at most {Limits.JsonDepth} deep, got more.");
            }
            // The reader shows a value as an element; a key that is no XML name becomes an attribute.
            string? key = parent == null || parent.IsArray ? null : reader.GetAttribute("item") ?? reader.LocalName;
            var value = new Json(origin, parent, key, reader.GetAttribute("type") ?? throw new XmlException("It is cut short."));
            if (value._type != "object" && value._type != "array")
            {
                value._text = reader.ReadElementContentAsString();
                return value;
            }
            value._children = new List<Json>();
            reader.ReadStartElement();
            while (reader.NodeType == XmlNodeType.Element)
            {
                value._children.Add(Read(reader, origin, value, depth + 1));
            }
            reader.ReadEndElement();
            return value;
        }

        private List<Json> Children(string type) => _type == type ? _children! : throw Expected($"an {type}");

        private string Describe() => IsNull ? "nothing" : _children != null ? $"an {_type}" : Text.Brief(_text);

        private sealed class Origin
        {
            public Origin(string source, string code) => (Source, Code) = (source, code);

            public string Source { get; }

            public string Code { get; }

            public int Values { get; set; }
        }
    }
}
