"""The contestants of benchmarks/training.py. Each prints the time before its first round, and after every round.

All train Fadeline's network on Fadeline's partition of the same images, with all ten clients active.
"""

import itertools
import json
import os
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import fadeline
from fadeline.data.datasets import load_dataset
from fadeline.data.partitions import partition
from fadeline.training.jobs import Architecture
from fadeline.training.models import build_model


def mark():
    if os.environ.get("PFL_WORKER_RANK", "0") == "0":
        print("mark", time.time(), flush=True)


def admit_all(view: fadeline.InstantaneousView):
    mark()
    return fadeline.Allocation.admit(np.arange(len(view)), view)


def ours(preset, settings):
    """A scheme is asked as each round begins, so one more round is played than is timed."""
    ample = {"rounds": settings["rounds"] + 1, "network.bandwidth": "100 GHz", "network.deadline": "100 s"}
    with tempfile.TemporaryDirectory() as out:
        results = fadeline.run(preset, schemes=admit_all, overrides=settings | ample, out=out, report=False)
        assert (results.rounds["active"] == 10).all()


def prepare(preset, settings):
    scenario = fadeline.load_scenario(preset, settings)
    data = load_dataset(scenario.learning.dataset).train
    parts = partition(data.labels, scenario.network.clients, scenario.learning, scenario.seed)
    clients = [[torch.from_numpy(array) for array in data.take(part)] for part in parts]
    return scenario.learning, build_model(Architecture(scenario.learning.model, (1, 28, 28), 10)), clients


def plain_loop(preset, settings):
    """FedAvg as it is usually first written. PyTorch spreads each step over all the cores."""
    learning, model, clients = prepare(preset, settings)
    model.to(device := learning.device)
    clients = [[tensor.to(device) for tensor in client] for client in clients]
    mark()
    for round_ in range(settings["rounds"]):
        start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        states = []
        for inputs, labels in clients[10 * (round_ % 20) :][:10]:
            model.load_state_dict(start)
            optimizer = torch.optim.SGD(model.parameters(), lr=learning.learning_rate)
            for _ in range(learning.local_epochs):
                for batch in torch.randperm(len(labels), device=device).split(learning.batch_size):
                    optimizer.zero_grad()
                    loss = functional.cross_entropy(model(inputs[batch]), labels[batch])
                    loss.backward()
                    optimizer.step()
            states.append({name: tensor.clone() for name, tensor in model.state_dict().items()})
        model.load_state_dict({name: sum(state[name] for state in states) / len(states) for name in start})
        loss.item()  # waits for a GPU
        mark()


def pfl_worker(preset, settings):
    """pfl with channels-last, one single-threaded worker a core, and no evaluation after the first round."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    torch.set_num_threads(1)
    learning, network, clients = prepare(preset, settings)
    mark()

    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network.to(memory_format=torch.channels_last)

        def loss(self, inputs, labels):
            self.train()
            return functional.cross_entropy(self.network(inputs.contiguous(memory_format=torch.channels_last)), labels)

        @torch.no_grad()
        def metrics(self, inputs, labels):
            return {"loss": Weighted(self.loss(inputs, labels).item() * len(labels), len(labels))}

    class Reshuffled(Dataset):
        def iter(self, batch_size):
            for batch in torch.randperm(len(self)).split(batch_size):
                yield [tensor[batch] for tensor in self.raw_data]

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            mark()
            return False, Metrics()

    task = Task()
    model = PyTorchModel(task, torch.optim.SGD, torch.optim.SGD(task.parameters(), lr=1.0))
    users = FederatedDataset(lambda user: Reshuffled(clients[user]), itertools.cycle(range(len(clients))).__next__)
    FederatedAveraging().run(
        NNAlgorithmParams(settings["rounds"], evaluation_frequency=10**6, train_cohort_size=10, val_cohort_size=0),
        SimulatedBackend(users, None),
        model,
        NNTrainHyperParams(
            local_num_epochs=learning.local_epochs,
            local_learning_rate=learning.learning_rate,
            local_batch_size=learning.batch_size,
        ),
        NNEvalHyperParams(local_batch_size=learning.batch_size),
        callbacks=[Clock()],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    contestant, preset, settings = sys.argv[1:]
    {"fadeline": ours, "plain": plain_loop, "pfl": pfl_worker}[contestant](preset, json.loads(settings))
