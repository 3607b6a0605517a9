// The operations on matrices that the layers share. A step is the distance between two rows, in floats.
#pragma once

#include "vector.h"

// out = start + left * right. Left is read a number at a time, so it may be laid out in any way. The other three are
// read a vector at a time, so `columns` is a multiple of LANES.
typedef struct {
    Size rows, depth, columns;
    // left(row, k) is left[row * row_step + k * depth_step], or, given tables, left[row_places[row] + depth_places[k]].
    const float *left;
    Size row_step, depth_step;
    const Size *row_places, *depth_places;
    const float *right;
    Size right_step;
    // With no start, the sum begins at zero. With a step of zero, every row begins at one row, as with a bias.
    const float *start;
    Size start_step;
    float *out;
    Size out_step;
    // Memory that the caller needs next. It is fetched into the cache little by little, while the product runs.
    const float *upcoming;
    Size upcoming_floats;
} Product;

void multiply(const Product *product);

// to[column][row] = from[row][column]. Nothing else of `to` is written.
void transpose(Size rows, Size columns, const float *from, Size from_step, float *to, Size to_step);

// Adds each column's sum to `sums`.
void add_column_sums(Size rows, Size pitch, const float *matrix, float *sums);

INLINE void copy_rows(Size rows, Size columns, const float *from, Size from_step, float *to, Size to_step) {
    for (Size row = 0; row < rows; row++)
        for (Size column = 0; column < columns; column += LANES)
            AT(to + row * to_step + column) = AT(from + row * from_step + column);
}
