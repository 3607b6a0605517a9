// The patches of a few images, one for each output pixel of a convolution, seen as the rows of a matrix. Its columns
// are the terms of the convolution's sum: one for each tap and input channel.
//
// The matrix is never stored. Its entry lies in the zero-framed images, at the sum of the pixel's and the term's
// places.
#pragma once

#include "convolution.h"

// It has room for so many `samples`. The `pixels` and the `frame_floats` are those of one.
typedef struct {
    Size samples, pixels, terms, frame_height, frame_width, frame_floats;
    Size *pixel_places, *term_places;
    float *frame;
} Patches;

#define SCRATCH_PATCHES __attribute__((cleanup(release_patches))) Patches

// With room for as many images as make up `pixels`, and for one at least.
bool prepare_patches(const Convolution *c, Size pixels, Patches *p);
void release_patches(Patches *p);

// Makes them the patches of these images of x.
void frame_samples(const Convolution *c, const float *x, Size first, Size count, Patches *p);

// The transpose: it adds frames, which hold the gradient of those of `p`, to these images of dx, and clears them.
void add_frames(const Convolution *c, const Patches *p, float *frames, Size first, Size count, float *dx);
