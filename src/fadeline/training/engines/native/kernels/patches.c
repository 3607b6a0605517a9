#include "patches.h"

void release_patches(Patches *p) {
    release(&p->pixel_places);
    release(&p->term_places);
    release(&p->frame);
}

bool prepare_patches(const Convolution *c, Size pixels, Patches *p) {
    p->pixels = c->out_height * c->out_width;
    p->samples = count_of(pixels, p->pixels);
    p->terms = taps_of(c) * c->in_channels;
    p->frame_height = (c->out_height - 1) * c->stride_down + (c->filter_height - 1) * c->dilation_down + 1;
    p->frame_width = (c->out_width - 1) * c->stride_across + (c->filter_width - 1) * c->dilation_across + 1;
    p->frame_floats = p->frame_height * p->frame_width * c->in_pitch;
    p->pixel_places = allocate(p->samples * p->pixels, sizeof(Size));
    p->term_places = allocate(p->terms, sizeof(Size));
    p->frame = zeros(p->samples * p->frame_floats);
    if (!p->pixel_places || !p->term_places || !p->frame)
        return false;
    for (Size sample = 0, pixel = 0; sample < p->samples; sample++)
        for (Size i = 0; i < c->out_height; i++)
            for (Size j = 0; j < c->out_width; j++)
                p->pixel_places[pixel++] = sample * p->frame_floats +
                                           (i * c->stride_down * p->frame_width + j * c->stride_across) * c->in_pitch;
    for (Size u = 0, term = 0; u < c->filter_height; u++)
        for (Size v = 0; v < c->filter_width; v++)
            for (Size channel = 0; channel < c->in_channels; channel++)
                p->term_places[term++] =
                    (u * c->dilation_down * p->frame_width + v * c->dilation_across) * c->in_pitch + channel;
    return true;
}

// Under a stride, an image's last rows and columns may lie outside the frame.
INLINE Size framed_rows(const Convolution *c, const Patches *p) {
    return c->left < p->frame_width ? least(c->in_height, p->frame_height - c->top) : 0;
}

INLINE Size framed_floats(const Convolution *c, const Patches *p) {
    return least(c->in_width, p->frame_width - c->left) * c->in_pitch;
}

INLINE Size place_in_frame(const Convolution *c, const Patches *p, Size sample, Size row) {
    return sample * p->frame_floats + ((row + c->top) * p->frame_width + c->left) * c->in_pitch;
}

INLINE Size place_in_batch(const Convolution *c, Size sample, Size row) {
    return (sample * c->in_height + row) * c->in_width * c->in_pitch;
}

void frame_samples(const Convolution *c, const float *x, Size first, Size count, Patches *p) {
    for (Size sample = 0; sample < count; sample++)
        for (Size i = 0; i < framed_rows(c, p); i++)
            memcpy(p->frame + place_in_frame(c, p, sample, i), x + place_in_batch(c, first + sample, i),
                   framed_floats(c, p) * sizeof(float));
}

void add_frames(const Convolution *c, const Patches *p, float *frames, Size first, Size count, float *dx) {
    for (Size sample = 0; sample < count; sample++)
        for (Size i = 0; i < framed_rows(c, p); i++)
            add_to(framed_floats(c, p), frames + place_in_frame(c, p, sample, i),
                   dx + place_in_batch(c, first + sample, i));
    memset(frames, 0, count * p->frame_floats * sizeof(float));
}
