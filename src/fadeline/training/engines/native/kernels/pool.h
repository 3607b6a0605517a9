// Max pooling over 2 by 2 windows. An odd last row or column belongs to no window.
#pragma once

#include "vector.h"

// `winners` gets the corner that each maximum came from. As in PyTorch, the first of equals wins, and a NaN beats all.
// With `rectify`, ReLU is applied too, and a window whose maximum is not positive has no winner.
EXPORTED void pool_forward(Size batch, Size height, Size width, Size pitch, bool rectify, const float *x, float *y,
                           int32_t *winners);

EXPORTED void pool_backward(Size batch, Size height, Size width, Size pitch, const int32_t *winners, const float *dy,
                            float *dx);

// The same two, for the first so many windows in two rows of an image.
void pool_row(Size windows, Size width, Size pitch, bool rectify, const float *x, float *y, int32_t *winners);
void unpool_row(Size windows, Size width, Size pitch, const int32_t *winners, const float *dy, float *dx);
