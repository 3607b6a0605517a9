// Convolution as it is defined, y = patches * filters, for any filters, strides and dilations.
//
// With few channels there is little arithmetic for each output, and writing the outputs would cost as much. So, given
// `winners`, the images are pooled while they are still in the cache, and y and dy are the pooled ones.
#include "patches.h"
#include "pool.h"

#define PIXELS_AT_ONCE 192 // enough that reading the filters costs little beside multiplying by them

INLINE Size pooled_floats(const Convolution *c) {
    return (c->out_height / 2) * (c->out_width / 2) * pitch_of(c->out_channels);
}

EXPORTED bool direct_forward(const Convolution *c, Size batch, const float *x, const float *filters, const float *bias,
                             float *y, int32_t *winners, bool rectify) {
    Size pitch = pitch_of(c->out_channels);
    SCRATCH_PATCHES p;
    if (!prepare_patches(c, PIXELS_AT_ONCE, &p))
        return false;
    SCRATCH float *unpooled = floats(winners ? p.samples * p.pixels * pitch : 0);
    if (!unpooled)
        return false;
    for (Size first = 0; first < batch; first += p.samples) {
        Size count = least(p.samples, batch - first), pixels = count * p.pixels;
        Size each = count_of(pixels, count_of(pixels, PIXELS_AT_ONCE));
        frame_samples(c, x, first, count, &p);
        float *images = winners ? unpooled : y + first * p.pixels * pitch;
        for (Size pixel = 0; pixel < pixels; pixel += each)
            multiply(&(Product){
                .rows = least(each, pixels - pixel),
                .depth = p.terms,
                .columns = pitch,
                .left = p.frame,
                .row_places = p.pixel_places + pixel,
                .depth_places = p.term_places,
                .right = filters,
                .right_step = pitch,
                .start = bias,
                .out = images + pixel * pitch,
                .out_step = pitch,
            });
        if (winners)
            pool_forward(count, c->out_height, c->out_width, pitch, rectify, images, y + first * pooled_floats(c),
                         winners + first * pooled_floats(c));
    }
    return true;
}

// The filters' gradient is patches^T * dy. That of the patches is dy * filters^T, and each of its entries is added to
// the input that it came from.
EXPORTED bool direct_backward(const Convolution *c, Size batch, const float *x, const float *filters, const float *dy,
                              float *dx, float *filter_sums, float *bias_sums, const int32_t *winners) {
    SCRATCH_PATCHES p;
    if (!prepare_patches(c, PIXELS_AT_ONCE, &p))
        return false;
    Size pitch = pitch_of(c->out_channels), tap_floats = c->out_channels * c->in_pitch;
    SCRATCH float *gradient = floats(filter_sums ? p.terms * pitch : 0);
    SCRATCH float *transposed = dx ? transposed_filters(c, filters) : floats(0);
    SCRATCH float *frames = zeros(dx ? p.samples * p.frame_floats : 0);
    SCRATCH float *of_a_tap = floats(PIXELS_AT_ONCE * c->in_pitch);
    SCRATCH float *unpooled = floats(winners ? p.samples * p.pixels * pitch : 0);
    SCRATCH float *bias_gradient = zeros(pitch);
    if (!gradient || !transposed || !frames || !of_a_tap || !unpooled || !bias_gradient)
        return false;
    for (Size first = 0; first < batch; first += p.samples) {
        Size count = least(p.samples, batch - first), pixels = count * p.pixels;
        const float *some_dy = winners ? unpooled : dy + first * p.pixels * pitch;
        if (winners)
            pool_backward(count, c->out_height, c->out_width, pitch, winners + first * pooled_floats(c),
                          dy + first * pooled_floats(c), unpooled);
        if (bias_sums)
            add_column_sums(pixels, pitch, some_dy, bias_gradient);
        if (filter_sums) {
            frame_samples(c, x, first, count, &p);
            multiply(&(Product){
                .rows = p.terms,
                .depth = pixels,
                .columns = pitch,
                .left = p.frame,
                .row_places = p.term_places,
                .depth_places = p.pixel_places,
                .right = some_dy,
                .right_step = pitch,
                .start = first ? gradient : NULL,
                .start_step = pitch,
                .out = gradient,
                .out_step = pitch,
            });
        }
        if (!dx)
            continue;
        for (Size pixel = 0, each = count_of(pixels, count_of(pixels, PIXELS_AT_ONCE)); pixel < pixels; pixel += each)
            for (Size tap = 0, rows = least(each, pixels - pixel); tap < taps_of(c); tap++) {
                multiply(&(Product){
                    .rows = rows,
                    .depth = c->out_channels,
                    .columns = c->in_pitch,
                    .left = some_dy + pixel * pitch,
                    .row_step = pitch,
                    .depth_step = 1,
                    .right = transposed + tap * tap_floats,
                    .right_step = c->in_pitch,
                    .out = of_a_tap,
                    .out_step = c->in_pitch,
                });
                float *shifted = frames + p.term_places[tap * c->in_channels];
                for (Size row = 0; row < rows; row++)
                    add_to(c->in_pitch, of_a_tap + row * c->in_pitch, shifted + p.pixel_places[pixel + row]);
            }
        add_frames(c, &p, frames, first, count, dx);
    }
    add_to(p.terms * pitch, gradient, filter_sums);
    add_to(pitch, bias_gradient, bias_sums);
    return true;
}
