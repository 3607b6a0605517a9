"""Ditto, after Li, Hu, Beirami and Smith (ICML 2021), written with the interface of a user's own algorithm."""

from typing import Any


class Ditto:
    """Beside its usual round, a client trains a model of its own, which is pulled towards the downloaded one.

    The pull on v is lambda (v - w). That is FedProx's pull towards where v began, plus a constant.
    """

    compute_factor, keeps_model = 2, True

    def __call__(self, local: Any, ditto_lambda: float) -> None:
        own = local.own_model or local.start
        towards = {name: ditto_lambda * (own[name] - start) for name, start in local.start.items()}
        local.own_model = local.train(own, correction=towards, proximal=ditto_lambda)
        local.sgd()
