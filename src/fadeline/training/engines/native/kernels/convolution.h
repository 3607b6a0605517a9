// A convolution, as PyTorch defines it. With the strides s and the dilations d, y[i][j][k] is b[k] plus the sum of
// x[i s + u d - top][j s + v d - left][c] * w[u][v][c][k], where x is zero outside the image.
//
// Each method has a forward and a backward function. The backward one adds the input's gradient to dx, and those of the
// parameters to `filter_sums` and `bias_sums`, which may be the parameters themselves. Any of the three may be null.
#pragma once

#include "matrix.h"

// The filters are [filter_height][filter_width][in_channels][pitch_of(out_channels)].
typedef struct {
    Size in_height, in_width, in_channels, in_pitch;
    Size out_height, out_width, out_channels;
    Size filter_height, filter_width, top, left;
    Size stride_down, stride_across, dilation_down, dilation_across;
} Convolution;

INLINE Size taps_of(const Convolution *c) {
    return c->filter_height * c->filter_width;
}

// The filters that carry dy back to dx, as [taps][out_channels][pitch_of(in_channels)]. The caller releases them.
INLINE float *transposed_filters(const Convolution *c, const float *filters) {
    Size taps = taps_of(c), in_pitch = pitch_of(c->in_channels), out_pitch = pitch_of(c->out_channels);
    float *transposed = zeros(taps * c->out_channels * in_pitch);
    for (Size tap = 0; transposed && tap < taps; tap++)
        transpose(c->in_channels, c->out_channels, filters + tap * c->in_channels * out_pitch, out_pitch,
                  transposed + tap * c->out_channels * in_pitch, in_pitch);
    return transposed;
}
