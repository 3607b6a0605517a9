// The transforms of Winograd's minimal filtering (Lavin and Gray, CVPR 2016), for filters of 3 and of 5 taps.
//
// Four outputs of a filter g with r taps need n = r + 3 inputs d, and only n products: y = A^T ((G g) . (B^T d)).
// This is the transpose of multiplying two polynomials by evaluating them at n points and interpolating. The points
// are 0, infinity and pairs +p and -p, with p = 1 and 2, and also 1/2 where n is 8. For a finite point p,
//   the row of B^T holds the coefficients of N_p(x), the product of x - q over all the other finite points q;
//   the row of A is 1, p, p^2, p^3;
//   the row of G is 1, p, ..., p^(r-1), divided by N_p(p).
// For infinity, B^T has the product over all finite points, and A and G pick the last coefficient.
#pragma once

#include "vector.h"

#define OUT_SIDE 4
#define MOST_POINTS 8

// The rows for 0, for each +p, and for infinity. That for -p is that for +p with its odd entries negated.
typedef struct {
    int points, length;
    float rows[MOST_POINTS / 2 + 1][MOST_POINTS];
} Transform;

typedef struct {
    Transform input, filter, output; // B^T, G and A
} Method;

// clang-format off
static const Method THREE_TAPS = {
    .input = {6, 6, {{4,  0, -5,  0, 1, 0},
                     {0, -4, -4,  1, 1, 0},
                     {0, -2, -1,  2, 1, 0},
                     {0,  4,  0, -5, 0, 1}}},
    .filter = {6, 3, {{ 1 / 4.f,   0,         0},
                      {-1 / 6.f,  -1 / 6.f,  -1 / 6.f},
                      { 1 / 24.f,  2 / 24.f,  4 / 24.f},
                      { 0,         0,         1}}},
    .output = {6, OUT_SIDE, {{1, 0, 0, 0}, {1, 1, 1, 1}, {1, 2, 4, 8}, {0, 0, 0, 1}}},
};

static const Method FIVE_TAPS = {
    .input = {8, 8, {{-1,  0,   5.25,  0,    -5.25,  0,    1, 0},
                     { 0,  1,   1,    -4.25, -4.25,  1,    1, 0},
                     { 0,  0.5, 0.25, -2.5,  -1.25,  2,    1, 0},
                     { 0,  2,   4,    -2.5,  -5,     0.5,  1, 0},
                     { 0, -1,   0,     5.25,  0,    -5.25, 0, 1}}},
    .filter = {8, 5, {{-1,          0,          0,         0,         0},
                      {-2 / 9.f,   -2 / 9.f,   -2 / 9.f,  -2 / 9.f,  -2 / 9.f},
                      { 1 / 90.f,   2 / 90.f,   4 / 90.f,  8 / 90.f, 16 / 90.f},
                      {32 / 45.f,  16 / 45.f,   8 / 45.f,  4 / 45.f,  2 / 45.f},
                      { 0,          0,          0,         0,         1}}},
    .output = {8, OUT_SIDE, {{1, 0, 0, 0}, {1, 1, 1, 1}, {1, 2, 4, 8}, {1, 0.5, 0.25, 0.125}, {0, 0, 0, 1}}},
};
// clang-format on

// The compiler knows the coefficients, so a zero costs nothing. It also knows that adding to -0 changes nothing.
#define EMPTY_SUM (-ZERO)

INLINE void add_multiple(Vector *sum, float coefficient, Vector term) {
    if (coefficient != 0)
        *sum += coefficient * term;
}

// Multiplies by the matrix: from `length` values to one for each point. A pair of points shares its two half sums.
INLINE void to_points(const Transform *t, const Vector *values, Vector *at_points) {
    int last = t->points / 2;
    UNROLLED for (int row = 0; row <= last; row++) {
        bool is_pair = 0 < row && row < last;
        Vector even = EMPTY_SUM, odd = EMPTY_SUM;
        UNROLLED for (int i = 0; i < t->length; i++)
            add_multiple(is_pair && i % 2 ? &odd : &even, t->rows[row][i], values[i]);
        at_points[row ? 2 * row - 1 : 0] = even + odd;
        if (is_pair)
            at_points[2 * row] = even - odd;
    }
}

// Multiplies by the matrix's transpose: from a value for each point to `length` values.
INLINE void from_points(const Transform *t, const Vector *at_points, Vector *values) {
    int last = t->points / 2;
    UNROLLED for (int i = 0; i < t->length; i++) values[i] = EMPTY_SUM;
    UNROLLED for (int row = 0; row <= last; row++) {
        Vector plus = at_points[row ? 2 * row - 1 : 0], even = plus, odd = plus;
        if (0 < row && row < last) {
            even += at_points[2 * row];
            odd -= at_points[2 * row];
        }
        UNROLLED for (int i = 0; i < t->length; i++) add_multiple(&values[i], t->rows[row][i], i % 2 ? odd : even);
    }
}

// A square of an image, for one vector of channels. The part of it that lies outside the image counts as zero.
typedef struct {
    float *image;
    Size height, width, pitch, top, left;
    Size row_pixels; // from one row of the image to the next
} Window;

INLINE float *pixel_of(Window w, int i, int j) {
    return w.image + ((w.top + i) * w.row_pixels + w.left + j) * w.pitch;
}

INLINE bool is_whole(const Transform *t, Window w) {
    return w.top >= 0 && w.left >= 0 && w.top + t->length <= w.height && w.left + t->length <= w.width;
}

// Transforms the window along its rows and then along its columns. Pair (a, b) of points goes to plane a * points + b.
INLINE void window_to_planes(const Transform *t, Window w, float *planes, Size plane_step) {
    Vector half_done[MOST_POINTS][MOST_POINTS], values[MOST_POINTS], at_points[MOST_POINTS];
    if (is_whole(t, w))
        for (int i = 0; i < t->length; i++) {
            UNROLLED for (int j = 0; j < t->length; j++) values[j] = AT(pixel_of(w, i, j));
            to_points(t, values, half_done[i]);
        }
    else
        for (int i = 0; i < t->length; i++) {
            bool has_row = is_within(w.top + i, w.height);
            UNROLLED for (int j = 0; j < t->length; j++) values[j] =
                has_row && is_within(w.left + j, w.width) ? AT(pixel_of(w, i, j)) : ZERO;
            to_points(t, values, half_done[i]);
        }
    for (int b = 0; b < t->points; b++) {
        UNROLLED for (int i = 0; i < t->length; i++) values[i] = half_done[i][b];
        to_points(t, values, at_points);
        UNROLLED for (int a = 0; a < t->points; a++) AT(planes + (a * t->points + b) * plane_step) = at_points[a];
    }
}

// The transpose of window_to_planes. Its result is added to `start`, or to what the window holds if `start` is null.
INLINE void planes_to_window(const Transform *t, const float *planes, Size plane_step, Window w, const Vector *start) {
    Vector half_done[MOST_POINTS][MOST_POINTS], values[MOST_POINTS], at_points[MOST_POINTS];
    for (int b = 0; b < t->points; b++) {
        UNROLLED for (int a = 0; a < t->points; a++) at_points[a] = AT(planes + (a * t->points + b) * plane_step);
        from_points(t, at_points, values);
        UNROLLED for (int i = 0; i < t->length; i++) half_done[i][b] = values[i];
    }
    if (is_whole(t, w))
        for (int i = 0; i < t->length; i++) {
            from_points(t, half_done[i], values);
            UNROLLED for (int j = 0; j < t->length; j++) AT(pixel_of(w, i, j)) =
                values[j] + (start ? *start : AT(pixel_of(w, i, j)));
        }
    else
        for (int i = 0; i < t->length; i++)
            if (is_within(w.top + i, w.height)) {
                from_points(t, half_done[i], values);
                UNROLLED for (int j = 0; j < t->length; j++) {
                    if (is_within(w.left + j, w.width))
                        AT(pixel_of(w, i, j)) = values[j] + (start ? *start : AT(pixel_of(w, i, j)));
                }
            }
}
