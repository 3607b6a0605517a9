"""Learn to allocate on the radio alone, and compare the policy with equal shares and the proved optimum.

    pip install ".[gym]"
    python examples/learn_to_allocate.py

The method is REINFORCE with a learned baseline. The policy is never told the rule that the optimum follows.
"""

import numpy as np
import pandas as pd
import torch
from torch import nn

import fadeline
from fadeline.gym import AllocationEnv

SCENARIO = "paper-fashion"
BATCH = 50


class Perceptron(nn.Module):
    """It gives each client one number, from that client's features and the cohort's, so their order does not matter."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.each = nn.Sequential(nn.Linear(4, width), nn.Tanh())
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        need, snr, compute = observations[..., 1:4].unbind(-1)
        own = self.each(torch.stack([(need + 1e-3).log() + 2, 5 * need - 1, 10 * snr - 4, 10 * compute - 2], dim=-1))
        cohort = own.mean(dim=-2, keepdim=True).expand_as(own)
        return self.head(torch.cat([own, cohort], dim=-1)).squeeze(-1)


def action_of(scores: torch.Tensor) -> np.ndarray:
    return scores.softmax(dim=-1).numpy()


def train(env: AllocationEnv, steps: int) -> Perceptron:
    """No action changes a later round here, so each is credited with its own reward alone."""
    torch.manual_seed(0)
    policy, baseline = Perceptron(), Perceptron()
    optimizer = torch.optim.Adam([*policy.parameters(), *baseline.parameters()], lr=1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, steps // BATCH)
    observation, _ = env.reset(seed=1000)  # later episodes draw seeds above 2^32, so none is a seed of the test
    for spread in np.geomspace(0.5, 0.08, steps // BATCH):
        batch = []
        for _ in range(BATCH):
            seen = torch.from_numpy(observation)
            with torch.no_grad():
                tried = torch.normal(policy(seen), spread)
            observation, reward, _, is_over, _ = env.step(action_of(tried))
            batch.append((seen, tried, torch.tensor(reward)))
            if is_over:
                observation, _ = env.reset()
        seen, tried, rewards = map(torch.stack, zip(*batch, strict=True))
        surprise = rewards - baseline(seen).sum(dim=-1)
        log_likelihood = torch.distributions.Normal(policy(seen), spread).log_prob(tried).sum(dim=-1)
        optimizer.zero_grad()
        (surprise.square() - surprise.detach() * log_likelihood).mean().backward()
        optimizer.step()
        schedule.step()
    return policy.requires_grad_(False)


def main(steps: int = 100_000, seeds: int = 5) -> pd.Series:
    torch.set_num_threads(1)
    with AllocationEnv(SCENARIO) as env:
        policy = train(env, steps)
    learned = env.as_scheme(lambda observation: action_of(policy(torch.from_numpy(observation))))
    results = fadeline.run(SCENARIO, schemes=["uniform", learned, "icsi-optimal"], seeds=seeds, train=False)
    print(f"The report is {results.folder / 'report.html'}. Mean active clients, with their standard errors:")
    active = results.runs.groupby("scheme", sort=False)["mean_active"]
    print(active.agg(["mean", "sem"]).round(2))
    return active.mean()


if __name__ == "__main__":
    main()
