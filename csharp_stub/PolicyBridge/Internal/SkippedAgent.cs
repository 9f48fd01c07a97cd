#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Linq;

    /// <summary>An agent left out of one step. Its row is sent with neutral observations, and then restored.</summary>
    internal sealed class SkippedAgent
    {
        private readonly Batch _batch;
        private readonly int _row;
        private readonly byte[][] _actions;
        private readonly byte[] _state;
        private readonly string? _revision;
        private readonly long _tag;

        public SkippedAgent(Batch batch, int row)
        {
            (_batch, _row, _revision, _tag) = (batch, row, batch.StateRevision, batch.StateTag);
            _actions = batch.Description.Actions.Select(action => batch.Row(action.Values, row).ToArray()).ToArray();
            _state = batch.Row(batch.Description.State, row).ToArray();
            batch.FillIn(row);
        }

        /// <summary>Whether one of an agent's observations is missing, not finite, or outside its choices.</summary>
        public static bool IsNeeded(Batch batch, int row)
        {
            foreach (PolicyField field in batch.Description.Observations)
            {
                Span<byte> values = batch.Row(field.Values, row);
                for (int entry = 0; entry < field.Size; entry++)
                {
                    if (!field.Space.Admits(entry, field.Values.Dtype.Read(values, entry)))
                    {
                        return true;
                    }
                }
            }
            return batch.Observed(row).IndexOf(false) >= 0;
        }

        /// <summary>Puts back its actions and, unless the step met a new checkpoint, its memory.</summary>
        public void Restore()
        {
            for (int i = 0; i < _actions.Length; i++)
            {
                _actions[i].CopyTo(_batch.Row(_batch.Description.Actions[i].Values, _row));
            }
            Span<byte> state = _batch.Row(_batch.Description.State, _row);
            state.Clear();
            if (_batch.StateRevision == _revision && (_tag == 0 || _batch.StateTag == _tag) && state.Length == _state.Length)
            {
                _state.CopyTo(state);
            }
        }
    }
}
