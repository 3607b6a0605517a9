// A depthwise convolution, in which each channel has one filter of its own. The filters are [taps][pitch].
#include "patches.h"

#define PIXELS_AT_ONCE 4 // their sums do not wait for each other

INLINE Size tap_place(const Convolution *c, const Patches *p, Size tap) {
    return p->term_places[tap * c->in_channels];
}

EXPORTED bool depthwise_forward(const Convolution *c, Size batch, const float *x, const float *filters,
                                const float *bias, float *y) {
    SCRATCH_PATCHES p;
    if (!prepare_patches(c, 1, &p))
        return false;
    Size pitch = c->in_pitch;
    for (Size sample = 0; sample < batch; sample++, y += p.pixels * pitch) {
        frame_samples(c, x, sample, 1, &p);
        for (Size first = 0; first < p.pixels; first += PIXELS_AT_ONCE) {
            Size pixels[PIXELS_AT_ONCE]; // the last is repeated, where there are too few
            const float *patches[PIXELS_AT_ONCE];
            UNROLLED for (int i = 0; i < PIXELS_AT_ONCE; i++) {
                pixels[i] = least(first + i, p.pixels - 1);
                patches[i] = p.frame + p.pixel_places[pixels[i]];
            }
            for (Size channel = 0; channel < pitch; channel += LANES) {
                Vector sums[PIXELS_AT_ONCE];
                UNROLLED for (int i = 0; i < PIXELS_AT_ONCE; i++) sums[i] = bias ? AT(bias + channel) : ZERO;
                for (Size tap = 0; tap < taps_of(c); tap++) {
                    Vector weight = AT(filters + tap * pitch + channel);
                    Size place = tap_place(c, &p, tap) + channel;
                    UNROLLED for (int i = 0; i < PIXELS_AT_ONCE; i++) sums[i] += AT(patches[i] + place) * weight;
                }
                UNROLLED for (int i = 0; i < PIXELS_AT_ONCE; i++) AT(y + pixels[i] * pitch + channel) = sums[i];
            }
        }
    }
    return true;
}

EXPORTED bool depthwise_backward(const Convolution *c, Size batch, const float *x, const float *filters,
                                 const float *dy, float *dx, float *filter_sums, float *bias_sums) {
    SCRATCH_PATCHES p;
    if (!prepare_patches(c, 1, &p))
        return false;
    Size pitch = c->in_pitch;
    SCRATCH float *gradient = zeros(taps_of(c) * pitch);
    SCRATCH float *frame = zeros(p.frame_floats);
    SCRATCH float *bias_gradient = zeros(pitch);
    if (!gradient || !frame || !bias_gradient)
        return false;
    for (Size sample = 0; sample < batch; sample++) {
        frame_samples(c, x, sample, 1, &p);
        for (Size first = 0; first < p.pixels; first += PIXELS_AT_ONCE) {
            const float *some_dy = dy + (sample * p.pixels + first) * pitch;
            Size places[PIXELS_AT_ONCE], count = least(PIXELS_AT_ONCE, p.pixels - first);
            UNROLLED for (int i = 0; i < PIXELS_AT_ONCE; i++) places[i] = p.pixel_places[first + least(i, count - 1)];
            for (Size channel = 0; channel < pitch; channel += LANES) {
                Vector factors[PIXELS_AT_ONCE];
                UNROLLED for (int i = 0; i < PIXELS_AT_ONCE; i++) factors[i] =
                    i < count ? AT(some_dy + i * pitch + channel) : ZERO;
                for (Size tap = 0; tap < taps_of(c); tap++) {
                    Size place = tap_place(c, &p, tap) + channel;
                    Vector weight = AT(filters + tap * pitch + channel), sum = AT(gradient + tap * pitch + channel);
                    UNROLLED for (int i = 0; i < PIXELS_AT_ONCE; i++) {
                        sum += AT(p.frame + places[i] + place) * factors[i];
                        AT(frame + places[i] + place) += weight * factors[i];
                    }
                    AT(gradient + tap * pitch + channel) = sum;
                }
            }
        }
        if (bias_sums)
            add_column_sums(p.pixels, pitch, dy + sample * p.pixels * pitch, bias_gradient);
        if (dx)
            add_frames(c, &p, frame, sample, 1, dx);
    }
    add_to(taps_of(c) * pitch, gradient, filter_sums);
    add_to(pitch, bias_gradient, bias_sums);
    return true;
}
