// The mean and the covariance of a batch's patches. A convolution's outputs are linear in its patches, so BatchNorm's
// statistics follow from these two without the outputs being computed.
#include "patches.h"

INLINE double dot(Size length, const float *a, const float *b) {
    Vector sums[2] = {ZERO, ZERO}; // two, so that each need not wait for the other
    for (Size i = 0; i < length; i += 2 * LANES) {
        sums[0] += AT(a + i) * AT(b + i);
        sums[1] += AT(a + i + LANES) * AT(b + i + LANES);
    }
    float total = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) total += sums[0][lane] + sums[1][lane];
    return total;
}

// Stores the patches, less each term's centre, as [terms][length].
static void write_columns(const Convolution *c, const Patches *p, const float *centre, Size length, float *columns) {
    for (Size term = 0; term < p->terms; term++)
        for (Size i = 0; i < c->out_height; i++) {
            const float *from = p->frame + p->term_places[term] + p->pixel_places[i * c->out_width];
            float *to = columns + term * length + i * c->out_width;
            if (c->in_pitch == 1 && c->out_width >= LANES)
                for (Size j = 0; j < c->out_width; j += LANES) {
                    Size fitting = least(j, c->out_width - LANES);
                    AT(to + fitting) = AT(from + fitting) - centre[term];
                }
            else
                for (Size j = 0; j < c->out_width; j++)
                    to[j] = from[j * c->in_pitch] - centre[term];
        }
}

// The sums are of deviations d from the first image's mean, so no large numbers cancel. Then the mean is that centre
// plus mean(d), and the covariance is mean(d d^T) - mean(d) mean(d)^T.
EXPORTED bool patch_moments(const Convolution *c, Size batch, const float *x, double *mean, double *covariance) {
    SCRATCH_PATCHES p;
    if (!prepare_patches(c, 1, &p))
        return false;
    Size terms = p.terms, length = count_of(p.pixels, 2 * LANES) * 2 * LANES;
    SCRATCH float *columns = zeros(terms * length);
    SCRATCH float *ones = floats(length);
    SCRATCH float *centre = zeros(terms);
    if (!columns || !ones || !centre)
        return false;
    for (Size i = 0; i < length; i++)
        ones[i] = 1;
    frame_samples(c, x, 0, 1, &p);
    write_columns(c, &p, centre, length, columns);
    for (Size term = 0; term < terms; term++)
        centre[term] = dot(length, columns + term * length, ones) / p.pixels;

    memset(mean, 0, terms * sizeof(double));
    memset(covariance, 0, terms * terms * sizeof(double));
    double share = 1.0 / (batch * p.pixels);
    for (Size sample = 0; sample < batch; sample++) {
        frame_samples(c, x, sample, 1, &p);
        write_columns(c, &p, centre, length, columns);
        for (Size a = 0; a < terms; a++) {
            mean[a] += share * dot(length, columns + a * length, ones);
            for (Size b = 0; b <= a; b++)
                covariance[a * terms + b] += share * dot(length, columns + a * length, columns + b * length);
        }
    }
    for (Size a = 0; a < terms; a++)
        for (Size b = 0; b <= a; b++)
            covariance[b * terms + a] = covariance[a * terms + b] -= mean[a] * mean[b];
    for (Size term = 0; term < terms; term++)
        mean[term] += centre[term];
    return true;
}
