// BatchNorm and GroupNorm: y = (x - mean) * scale + shift, where scale = gamma / sqrt(variance + epsilon).
//
// BatchNorm takes a channel's statistics over all rows of the batch. GroupNorm takes them over one sample's rows and a
// group of channels. Either may end a residual block: it then adds `skip`, unless that is null, and applies ReLU if
// `rectify` is set.
#include "vector.h"
#include <math.h>

#define FLOATS_AT_ONCE 4096 // they stay in the first cache, and a short sum loses little to rounding

INLINE Size rows_at_once(Size pitch) {
    return least(64, count_of(FLOATS_AT_ONCE, pitch) + 8);
}

// Each channel's mean, and its variance without Bessel's correction.
//
// Each block of rows is summed as deviations d from the mean so far, so no large numbers cancel. With n rows seen in
// all, the mean then moves by sum(d) / n, and the sum of squared deviations grows by sum(d^2) - sum(d)^2 / n.
EXPORTED void batch_statistics(Size rows, Size pitch, const float *x, float *mean, float *variance) {
    memcpy(mean, x, pitch * sizeof(float));
    memset(variance, 0, pitch * sizeof(float));
    for (Size first = 0, block = rows_at_once(pitch); first < rows; first += block) {
        Size end = least(first + block, rows);
        for (Size channel = 0; channel < pitch; channel += LANES) {
            Vector centre = AT(mean + channel), sums[2] = {ZERO, ZERO}, squares[2] = {ZERO, ZERO};
            for (Size row = first; row < end; row += 2) { // two sums, so that each need not wait for the other
                UNROLLED for (int i = 0; i < 2; i++) {
                    Vector deviation = (row + i < end ? AT(x + (row + i) * pitch + channel) : centre) - centre;
                    sums[i] += deviation;
                    squares[i] += deviation * deviation;
                }
            }
            Vector sum = sums[0] + sums[1], move = sum / (float)end;
            AT(mean + channel) = centre + move;
            AT(variance + channel) += squares[0] + squares[1] - sum * move;
        }
    }
    for (Size channel = 0; channel < pitch; channel += LANES)
        AT(variance + channel) /= (float)rows;
}

EXPORTED void normalize(Size rows, Size pitch, const float *x, const float *mean, const float *scale,
                        const float *shift, const float *skip, bool rectify, float *y) {
    for (Size place = 0; place < rows * pitch;)
        for (Size c = 0; c < pitch; c += LANES, place += LANES) {
            Vector value = (AT(x + place) - AT(mean + c)) * AT(scale + c) + AT(shift + c);
            if (skip)
                value += AT(skip + place);
            AT(y + place) = rectify ? rectified(value) : value;
        }
}

// Each channel's sums of dy and of dy (x - mean). Given the output y of a ReLU, dy first goes back through that, in
// place, and is then also the gradient of `skip`.
static void sum_gradient(Size rows, Size pitch, const float *x, const float *mean, const float *y, float *dy,
                         float *level, float *slope) {
    memset(level, 0, pitch * sizeof(float));
    memset(slope, 0, pitch * sizeof(float));
    for (Size first = 0, block = rows_at_once(pitch); first < rows; first += block)
        for (Size c = 0, end = least(first + block, rows) * pitch; c < pitch; c += LANES) {
            Vector centre = AT(mean + c), sum = ZERO, weighted = ZERO;
            for (Size place = first * pitch + c; place < end; place += pitch) {
                Vector gradient = AT(dy + place);
                if (y)
                    AT(dy + place) = gradient = choose(AT(y + place) <= ZERO, ZERO, gradient);
                sum += gradient;
                weighted += gradient * (AT(x + place) - centre);
            }
            AT(level + c) += sum;
            AT(slope + c) += weighted;
        }
}

// The mean and the variance depend on x too, which gives dx = scale * dy - level - (x - mean) * slope.
static void write_dx(Size rows, Size pitch, const float *x, const float *mean, const float *scale, const float *level,
                     const float *slope, const float *dy, float *dx) {
    for (Size place = 0; place < rows * pitch;)
        for (Size c = 0; c < pitch; c += LANES, place += LANES)
            AT(dx + place) =
                AT(scale + c) * AT(dy + place) - AT(level + c) - (AT(x + place) - AT(mean + c)) * AT(slope + c);
}

// With z = (x - mean) / deviation, the gradients of gamma and of the shift are sum(dy z) and sum(dy). They are added to
// their sums, and dx, which may be dy, is written, wherever those are not null. Stored statistics ignore x.
EXPORTED bool batch_norm_backward(Size rows, Size pitch, const float *x, const float *mean,
                                  const float *inverse_deviation, const float *scale, bool are_stored, const float *y,
                                  float *dy, float *dx, float *gamma_sums, float *shift_sums) {
    SCRATCH float *level = floats(pitch);
    SCRATCH float *slope = floats(pitch);
    if (!level || !slope)
        return false;
    sum_gradient(rows, pitch, x, mean, y, dy, level, slope);
    for (Size c = 0; c < pitch; c += LANES) {
        Vector gamma_gradient = AT(slope + c) * AT(inverse_deviation + c);
        Vector share = AT(scale + c) * (are_stored ? 0 : 1.f / rows);
        if (gamma_sums)
            AT(gamma_sums + c) += gamma_gradient;
        if (shift_sums)
            AT(shift_sums + c) += AT(level + c);
        AT(level + c) *= share;
        AT(slope + c) = gamma_gradient * AT(inverse_deviation + c) * share;
    }
    if (dx)
        write_dx(rows, pitch, x, mean, scale, level, slope, dy, dx);
    return true;
}

// What the forward pass of GroupNorm keeps for a sample: three rows, with an entry for each channel.
enum { MEAN, INVERSE_DEVIATION, SCALE, KEPT };

// A sample is normalized while it is still in the cache. `kept` is [batch][KEPT][pitch].
EXPORTED void group_norm_forward(Size batch, Size rows, Size channels, Size groups, double epsilon, const float *x,
                                 const float *gamma, const float *shift, const float *skip, bool rectify, float *y,
                                 float *kept) {
    Size pitch = pitch_of(channels), width = channels / groups;
    for (Size sample = 0; sample < batch; sample++, kept += KEPT * pitch) {
        Size place = sample * rows * pitch;
        float *mean = kept + MEAN * pitch, *inverse = kept + INVERSE_DEVIATION * pitch, *scale = kept + SCALE * pitch;
        batch_statistics(rows, pitch, x + place, mean, inverse);
        memset(scale, 0, pitch * sizeof(float));
        for (Size first = 0; first < channels; first += width) {
            double centre = 0, variance = 0;
            for (Size c = first; c < first + width; c++)
                centre += mean[c];
            centre /= width;
            for (Size c = first; c < first + width; c++)
                variance += inverse[c] + (mean[c] - centre) * (mean[c] - centre);
            float factor = 1 / sqrt(variance / width + epsilon);
            for (Size c = first; c < first + width; c++)
                mean[c] = centre, inverse[c] = factor, scale[c] = gamma[c] * factor;
        }
        normalize(rows, pitch, x + place, mean, scale, shift, skip ? skip + place : NULL, rectify, y + place);
    }
}

// As batch_norm_backward. The level and the slope are means over a group, of terms that each have their own scale.
EXPORTED bool group_norm_backward(Size batch, Size rows, Size channels, Size groups, const float *x, const float *kept,
                                  const float *y, float *dy, float *dx, float *gamma_sums, float *shift_sums) {
    Size pitch = pitch_of(channels), width = channels / groups;
    SCRATCH float *level = zeros(4 * pitch);
    if (!level)
        return false;
    float *slope = level + pitch, *gamma_gradient = slope + pitch, *shift_gradient = gamma_gradient + pitch;
    for (Size sample = 0; sample < batch; sample++, kept += KEPT * pitch) {
        Size place = sample * rows * pitch;
        const float *mean = kept + MEAN * pitch, *inverse = kept + INVERSE_DEVIATION * pitch;
        const float *scale = kept + SCALE * pitch;
        sum_gradient(rows, pitch, x + place, mean, y ? y + place : NULL, dy + place, level, slope);
        for (Size c = 0; c < pitch; c += LANES) {
            AT(gamma_gradient + c) += AT(slope + c) * AT(inverse + c);
            AT(shift_gradient + c) += AT(level + c);
            AT(level + c) *= AT(scale + c);
            AT(slope + c) *= AT(scale + c) * AT(inverse + c) * AT(inverse + c);
        }
        for (Size first = 0; first < channels; first += width) {
            double levels = 0, slopes = 0;
            for (Size c = first; c < first + width; c++)
                levels += level[c], slopes += slope[c];
            levels /= rows * width, slopes /= rows * width;
            for (Size c = first; c < first + width; c++)
                level[c] = levels, slope[c] = slopes;
        }
        if (dx)
            write_dx(rows, pitch, x + place, mean, scale, level, slope, dy + place, dx + place);
    }
    add_to(pitch, gamma_gradient, gamma_sums);
    add_to(pitch, shift_gradient, shift_sums);
    return true;
}
