// ReLU. As in PyTorch, a NaN passes through, and so does its gradient.
#include "vector.h"

// y may be x.
EXPORTED void relu_forward(Size count, const float *x, float *y) {
    for (Size i = 0; i < count; i += LANES)
        AT(y + i) = rectified(AT(x + i));
}

// Turns dy into dx, in place.
EXPORTED void relu_backward(Size count, const float *y, float *gradient) {
    for (Size i = 0; i < count; i += LANES)
        AT(gradient + i) = choose(AT(y + i) <= ZERO, ZERO, AT(gradient + i));
}
