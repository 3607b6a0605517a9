"""Two local algorithms and an encoding that keeps a state. docs/methods.md explains the interface.

fadeline run demo --set learning.algorithm=examples/my_algorithm.py:clipped
"""

import numpy as np
import torch

from fadeline import LocalRound


def clipped(local: LocalRound) -> None:
    """A loop of one's own: SGD with the gradient's norm clipped to one."""
    optimizer = torch.optim.SGD(local.model.parameters(), lr=local.learning_rate)
    for inputs, labels in local.batches():
        optimizer.zero_grad()
        local.loss(inputs, labels).backward()
        torch.nn.utils.clip_grad_norm_(local.model.parameters(), 1.0)
        optimizer.step()


def less_drift(local: LocalRound) -> None:
    """Fadeline's own SGD, on its fastest engine, less a tenth of the mean gradient of this client's last round."""
    end = local.sgd({name: -0.1 * gradient for name, gradient in local.state.items()})
    for name, start in local.start.items():
        local.state[name] = (start - end[name]) / (local.steps * local.learning_rate)


def signs(update: np.ndarray, rng: np.random.Generator, state: dict) -> tuple[np.ndarray, int]:
    """One bit for each value and one scale for the tensor. What that leaves out is added to the next update."""
    owed = update + state.get("residual", 0)
    sent = np.where(owed < 0, -1, 1) * np.abs(owed).mean()
    state["residual"] = (owed - sent).astype(np.float32)
    return sent, update.size + 32
