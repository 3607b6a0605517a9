#include "pool.h"

#define CORNERS 4

INLINE Size corner_place(int corner, Size width, Size pitch) {
    return (corner / 2 * width + corner % 2) * pitch;
}

void pool_row(Size windows, Size width, Size pitch, bool rectify, const float *x, float *y, int32_t *winners) {
    for (Size j = 0; j < windows; j++)
        for (Size channel = 0; channel < pitch; channel += LANES, y += LANES, winners += LANES) {
            const float *window = x + 2 * j * pitch + channel;
            Vector best = AT(window);
            Mask winner = {0};
            UNROLLED for (int corner = 1; corner < CORNERS; corner++) {
                Vector value = AT(window + corner_place(corner, width, pitch));
                Mask wins = (value > best) | (value != value);
                best = choose(wins, value, best);
                winner = (wins & corner) | (~wins & winner);
            }
            Mask is_cut = rectify ? (Mask)(best <= ZERO) : (Mask){0};
            AT(y) = choose(is_cut, ZERO, best);
            *(Mask *)winners = winner | is_cut; // a true lane is -1, which is no corner
        }
}

void pool_forward(Size batch, Size height, Size width, Size pitch, bool rectify, const float *x, float *y,
                  int32_t *winners) {
    for (Size sample = 0, place = 0; sample < batch; sample++)
        for (Size i = 0; i + 1 < height; i += 2, place += width / 2 * pitch)
            pool_row(width / 2, width, pitch, rectify, x + (sample * height + i) * width * pitch, y + place,
                     winners + place);
}

void unpool_row(Size windows, Size width, Size pitch, const int32_t *winners, const float *dy, float *dx) {
    for (Size j = 0; j < windows; j++)
        for (Size channel = 0; channel < pitch; channel += LANES, dy += LANES, winners += LANES) {
            float *window = dx + 2 * j * pitch + channel;
            Vector gradient = AT(dy);
            Mask winner = *(const Mask *)winners;
            UNROLLED for (int corner = 0; corner < CORNERS; corner++) {
                AT(window + corner_place(corner, width, pitch)) = choose(winner == corner, gradient, ZERO);
            }
        }
}

void pool_backward(Size batch, Size height, Size width, Size pitch, const int32_t *winners, const float *dy,
                   float *dx) {
    if (height % 2 || width % 2)
        memset(dx, 0, batch * height * width * pitch * sizeof(float));
    for (Size sample = 0, place = 0; sample < batch; sample++)
        for (Size i = 0; i + 1 < height; i += 2, place += width / 2 * pitch)
            unpool_row(width / 2, width, pitch, winners + place, dy + place,
                       dx + (sample * height + i) * width * pitch);
}
