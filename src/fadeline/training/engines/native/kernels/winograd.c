// Convolution by Winograd's method, for square filters of 3 or 5 taps a side, with no stride or dilation.
//
// The output is cut into tiles of 4 by 4. With V = B^T x B for each tile and U = G w G^T for each filter, the sum over
// input channels is one matrix product M = V U for each pair of points, and the tile is A^T M A. That takes 36
// products in place of 144, or 64 in place of 400.
//
// All of it is linear, so the backward pass is its transpose and saves as much: dM = A dy A^T, dU = V^T dM,
// dV = dM U^T, dw = G^T dU G, and the tiles B dV B^T, which overlap, add up to dx.
#include "convolution.h"
#include "pool.h"
#include "winograd_transforms.h"

// Few enough that their V and M stay in the second cache, and a multiple of the rows that a product takes at once.
INLINE Size tiles_at_once(const Convolution *c) {
    return c->in_pitch + c->out_channels <= 64 ? 48 : 24;
}

// One [rows][pitch] matrix for each pair of points.
typedef struct {
    float *data;
    Size step;
} Planes;

static void release_planes(Planes *planes) {
    release(&planes->data);
}

#define SCRATCH_PLANES __attribute__((cleanup(release_planes))) Planes

// A transform touches every plane. With an odd number of cache lines from one to the next, they share no cache set.
INLINE Planes new_planes(const Method *m, Size rows, Size pitch) {
    Size line = CACHE_LINE / sizeof(float), step = (count_of(rows * pitch, line) | 1) * line;
    return (Planes){floats(m->input.points * m->input.points * step), step};
}

// The images on one side of the convolution, and how far a tile's window begins above and to the left of the tile.
typedef struct {
    const float *images;
    Size height, width, pitch, top, left;
} Side;

INLINE Side input_side(const Convolution *c, const float *images) {
    return (Side){images, c->in_height, c->in_width, c->in_pitch, c->top, c->left};
}

INLINE Side output_side(const Convolution *c, const float *images) {
    return (Side){images, c->out_height, c->out_width, pitch_of(c->out_channels), 0, 0};
}

INLINE Size tiles_of(const Convolution *c, Size batch) {
    return batch * count_of(c->out_height, OUT_SIDE) * count_of(c->out_width, OUT_SIDE);
}

// Tiles are numbered through the whole batch.
INLINE Window window_of(const Convolution *c, Side s, Size tile) {
    Size across = count_of(c->out_width, OUT_SIDE), down = count_of(c->out_height, OUT_SIDE), row = tile / across;
    float *image = (float *)s.images + row / down * s.height * s.width * s.pitch;
    return (Window){
        image, s.height, s.width, s.pitch, row % down * OUT_SIDE - s.top, tile % across * OUT_SIDE - s.left, s.width};
}

INLINE void tiles_to_planes(const Transform *t, const Convolution *c, Side s, Size first, Size count, Planes planes) {
    for (Size tile = 0; tile < count; tile++) {
        Window w = window_of(c, s, first + tile);
        for (Size channel = 0; channel < s.pitch; channel += LANES, w.image += LANES)
            window_to_planes(t, w, planes.data + tile * s.pitch + channel, planes.step);
    }
}

// The filters are one image, of a tap for each pixel, whose channels are all the pairs of channels.
INLINE Window filter_window(const Method *m, const float *filters, Size pairs) {
    return (Window){(float *)filters, m->filter.length, m->filter.length, pairs, 0, 0, m->filter.length};
}

INLINE void filters_to_planes(const Method *m, const float *filters, Size pairs, Planes planes) {
    for (Size pair = 0; pair < pairs; pair += LANES)
        window_to_planes(&m->filter, filter_window(m, filters + pair, pairs), planes.data + pair, planes.step);
}

// A tile holds whole windows of pooling, so it is pooled on its own, and the output before that is never stored.
// This is its part of the pooled images: where that begins, and how many windows it has.
typedef struct {
    Size place, row_step, down, across;
} Pooled;

INLINE Pooled pooled_part(const Convolution *c, Size tile) {
    Size across = count_of(c->out_width, OUT_SIDE), down = count_of(c->out_height, OUT_SIDE), row = tile / across;
    Size height = c->out_height / 2, width = c->out_width / 2, pitch = pitch_of(c->out_channels), side = OUT_SIDE / 2;
    Size top = row % down * side, left = tile % across * side;
    return (Pooled){((row / down * height + top) * width + left) * pitch, width * pitch, least(side, height - top),
                    least(side, width - left)};
}

static void pool_tile(Pooled part, Size pitch, const float *square, bool rectify, float *y, int32_t *winners) {
    for (Size i = 0, place = part.place; i < part.down; i++, place += part.row_step)
        pool_row(part.across, OUT_SIDE, pitch, rectify, square + 2 * i * OUT_SIDE * pitch, y + place, winners + place);
}

INLINE Window unpooled_tile(Pooled part, Size pitch, const int32_t *winners, const float *dy, float *square) {
    for (Size i = 0, place = part.place; i < part.down; i++, place += part.row_step)
        unpool_row(part.across, OUT_SIDE, pitch, winners + place, dy + place, square + 2 * i * OUT_SIDE * pitch);
    return part.down && part.across ? (Window){square, 2 * part.down, 2 * part.across, pitch, 0, 0, OUT_SIDE}
                                    : (Window){square};
}

INLINE bool forward(const Method *m, const Convolution *c, Size batch, const float *x, const float *filters,
                    const float *bias, float *y, int32_t *winners, bool rectify) {
    Size at_once = tiles_at_once(c);
    Size tiles = tiles_of(c, batch), out_pitch = pitch_of(c->out_channels), planes = m->input.points * m->input.points;
    SCRATCH_PLANES u = new_planes(m, c->in_channels, out_pitch);
    SCRATCH_PLANES v = new_planes(m, at_once, c->in_pitch);
    SCRATCH_PLANES products = new_planes(m, at_once, out_pitch);
    SCRATCH float *square = floats(OUT_SIDE * OUT_SIDE * out_pitch);
    if (!u.data || !v.data || !products.data || !square)
        return false;
    filters_to_planes(m, filters, c->in_channels * out_pitch, u);
    for (Size first = 0; first < tiles; first += at_once) {
        Size count = least(at_once, tiles - first);
        tiles_to_planes(&m->input, c, input_side(c, x), first, count, v);
        for (Size plane = 0; plane < planes; plane++)
            multiply(&(Product){
                .rows = count,
                .depth = c->in_channels,
                .columns = out_pitch,
                .left = v.data + plane * v.step,
                .row_step = c->in_pitch,
                .depth_step = 1,
                .right = u.data + plane * u.step,
                .right_step = out_pitch,
                .out = products.data + plane * products.step,
                .out_step = out_pitch,
                .upcoming = u.data + (plane + 1) % planes * u.step,
                .upcoming_floats = u.step,
            });
        for (Size tile = 0; tile < count; tile++) {
            Window w = winners ? (Window){square, OUT_SIDE, OUT_SIDE, out_pitch, 0, 0, OUT_SIDE}
                               : window_of(c, output_side(c, y), first + tile);
            for (Size channel = 0; channel < out_pitch; channel += LANES, w.image += LANES) {
                Vector start = bias ? AT(bias + channel) : ZERO;
                planes_to_window(&m->output, products.data + tile * out_pitch + channel, products.step, w, &start);
            }
            if (winners)
                pool_tile(pooled_part(c, first + tile), out_pitch, square, rectify, y, winners);
        }
    }
    return true;
}

INLINE bool backward(const Method *m, const Convolution *c, Size batch, const float *x, const float *filters,
                     const float *dy, float *dx, float *filter_sums, float *bias_sums, const int32_t *winners) {
    Size at_once = tiles_at_once(c);
    Size tiles = tiles_of(c, batch), out_pitch = pitch_of(c->out_channels), planes = m->input.points * m->input.points;
    SCRATCH float *transposed = dx ? transposed_filters(c, filters) : floats(0);
    SCRATCH float *bias_gradient = zeros(out_pitch);
    SCRATCH_PLANES u_transposed = new_planes(m, c->out_channels, c->in_pitch);
    SCRATCH_PLANES du = new_planes(m, c->in_channels, out_pitch);
    SCRATCH_PLANES v = new_planes(m, at_once, c->in_pitch);
    SCRATCH_PLANES dm = new_planes(m, at_once, out_pitch);
    SCRATCH float *square = floats(OUT_SIDE * OUT_SIDE * out_pitch);
    if (!square || !transposed || !bias_gradient || !u_transposed.data || !du.data || !v.data || !dm.data)
        return false;
    if (dx)
        filters_to_planes(m, transposed, c->out_channels * c->in_pitch, u_transposed);
    for (Size first = 0; first < tiles; first += at_once) {
        Size count = least(at_once, tiles - first);
        if (filter_sums)
            tiles_to_planes(&m->input, c, input_side(c, x), first, count, v);
        for (Size tile = 0; tile < count; tile++) {
            Window w = winners ? unpooled_tile(pooled_part(c, first + tile), out_pitch, winners, dy, square)
                               : window_of(c, output_side(c, dy), first + tile);
            for (Size channel = 0; channel < out_pitch; channel += LANES, w.image += LANES)
                window_to_planes(&m->output, w, dm.data + tile * out_pitch + channel, dm.step);
        }
        // At the points (1, 1), dM is the sum of the tile.
        add_column_sums(count, out_pitch, dm.data + (m->output.points + 1) * dm.step, bias_gradient);
        for (Size plane = 0; plane < planes; plane++) {
            const float *next_du = du.data + (plane + 1) % planes * du.step;
            if (filter_sums)
                multiply(&(Product){
                    .rows = c->in_channels,
                    .depth = count,
                    .columns = out_pitch,
                    .left = v.data + plane * v.step,
                    .row_step = 1,
                    .depth_step = c->in_pitch,
                    .right = dm.data + plane * dm.step,
                    .right_step = out_pitch,
                    .start = first ? du.data + plane * du.step : NULL,
                    .start_step = out_pitch,
                    .out = du.data + plane * du.step,
                    .out_step = out_pitch,
                    .upcoming = dx ? u_transposed.data + plane * u_transposed.step : next_du,
                    .upcoming_floats = du.step,
                });
            if (dx) // dV takes the place of V
                multiply(&(Product){
                    .rows = count,
                    .depth = c->out_channels,
                    .columns = c->in_pitch,
                    .left = dm.data + plane * dm.step,
                    .row_step = out_pitch,
                    .depth_step = 1,
                    .right = u_transposed.data + plane * u_transposed.step,
                    .right_step = c->in_pitch,
                    .out = v.data + plane * v.step,
                    .out_step = c->in_pitch,
                    .upcoming = next_du,
                    .upcoming_floats = du.step,
                });
        }
        for (Size tile = 0; dx && tile < count; tile++) {
            Window w = window_of(c, input_side(c, dx), first + tile);
            for (Size channel = 0; channel < c->in_pitch; channel += LANES, w.image += LANES)
                planes_to_window(&m->input, v.data + tile * c->in_pitch + channel, v.step, w, NULL);
        }
    }
    Size pairs = c->in_channels * out_pitch;
    for (Size pair = 0; filter_sums && pair < pairs; pair += LANES)
        planes_to_window(&m->filter, du.data + pair, du.step, filter_window(m, filter_sums + pair, pairs), NULL);
    add_to(out_pitch, bias_gradient, bias_sums);
    return true;
}

EXPORTED bool winograd_forward(const Convolution *c, Size batch, const float *x, const float *filters,
                               const float *bias, float *y, int32_t *winners, bool rectify) {
    return c->filter_width == 3 ? forward(&THREE_TAPS, c, batch, x, filters, bias, y, winners, rectify)
                                : forward(&FIVE_TAPS, c, batch, x, filters, bias, y, winners, rectify);
}

EXPORTED bool winograd_backward(const Convolution *c, Size batch, const float *x, const float *filters, const float *dy,
                                float *dx, float *filter_sums, float *bias_sums, const int32_t *winners) {
    return c->filter_width == 3 ? backward(&THREE_TAPS, c, batch, x, filters, dy, dx, filter_sums, bias_sums, winners)
                                : backward(&FIVE_TAPS, c, batch, x, filters, dy, dx, filter_sums, bias_sums, winners);
}
