#nullable enable
namespace PolicyBridge.Internal
{
    using System;
    using System.Runtime.InteropServices;

    /// <summary>Input that is valid, but unlike what training gave. Each field of a policy warns once.</summary>
    internal static class InputWarnings
    {
        // An image of 0 to 1 may overshoot a little after filtering.
        private const float BrightestPixel = 2;
        private const int PixelSamples = 61;

        public static void Check(Batch batch)
        {
            PolicyDescription description = batch.Description;
            for (int i = 0; i < description.Actions.Count && batch.Count > 0; i++)
            {
                PolicyField action = description.Actions[i];
                if (action.ExpectsMask && !action.HasWarned && batch.LacksMask(action))
                {
                    Warn(batch, action, $"action {Text.Brief(action.Name)} was trained with a mask, but got none, so forbidden choices may come. Give it with Mask.");
                }
            }
            for (int i = 0; i < description.Observations.Count && batch.Count > 0; i++)
            {
                PolicyField image = description.Observations[i];
                if (image.HasUnitPixels && !image.HasWarned && Brightest(batch.Rows(image.Values)) is float value && value > BrightestPixel)
                {
                    Warn(batch, image, $"observation {Text.Brief(image.Name)}: expected pixels from 0 to 1, got {Text.Number(value)}. Divide them by 255.");
                }
            }
        }

        /// <summary>Looks at a few pixels only, so that a step does not pay for the warning.</summary>
        private static float Brightest(ReadOnlySpan<byte> rows)
        {
            ReadOnlySpan<float> pixels = MemoryMarshal.Cast<byte, float>(rows);
            float brightest = 0;
            for (int i = 0; i < pixels.Length; i += (pixels.Length / PixelSamples) | 1)
            {
                brightest = pixels[i] > brightest ? pixels[i] : brightest;
            }
            return brightest;
        }

        private static void Warn(Batch batch, PolicyField field, string message)
        {
            field.HasWarned = true;
            batch.Warn(message);
        }
    }
}
