// A step of SGD with momentum, weight decay, FedProx's pull or a correction, in one pass over a parameter.
#include "vector.h"

// The backward pass has added the gradient to `sums`, which held the momentum times the last velocity. They are left
// holding that for the next step. `anchor` and `correction` may be null.
EXPORTED void descend(Size count, float *weights, float *sums, const float *anchor, const float *correction,
                      double learning_rate, double momentum, double weight_decay, double proximal) {
    float rate = learning_rate, kept = momentum, decay = weight_decay, pull = proximal;
    for (Size i = 0; i < count; i += LANES) {
        Vector weight = AT(weights + i), velocity = AT(sums + i) + decay * weight;
        if (anchor)
            velocity += pull * (weight - AT(anchor + i));
        if (correction)
            velocity += AT(correction + i);
        AT(weights + i) = weight - rate * velocity;
        AT(sums + i) = kept * velocity;
    }
}
