"""`log_prob` with its backward pass, against PyTorch's own gamma. Every parameter is by row."""

import numpy as np

import cytweedie as tw

from .comparison import Contender, compare, costs_at_most


def parameters(rows):
    rng = np.random.default_rng(0)
    mu, phi = rng.lognormal(0, 1, rows), rng.lognormal(0, 0.3, rows)
    return mu, phi, rng.uniform(1.1, 1.9, rows)


def with_backward(distribution, y, law, dtype):
    """One training step's work: build the distribution, validate, evaluate and differentiate."""
    import torch

    y, *law = (torch.tensor(values, dtype=getattr(torch, dtype)) for values in (y, *law))
    law = [values.requires_grad_() for values in law]
    return lambda: torch.autograd.grad(distribution(*law).log_prob(y).sum(), law)


def cytweedie(dtype):
    def prepare(rows):
        from cytweedie.compat.torch import Tweedie

        law = parameters(rows)
        return with_backward(Tweedie, tw.rvs(*law, rng=1), law, dtype)

    return prepare


def gamma(dtype):
    def prepare(rows):
        from torch.distributions import Gamma

        mu, phi, _ = parameters(rows)
        return with_backward(Gamma, tw.rvs(mu, phi, 2, rng=1), (1 / phi, 1 / (mu * phi)), dtype)

    return prepare


test_log_prob = compare(
    {
        f"PyTorch log_prob and backward, {rows:,} rows, {dtype}": [
            Contender("cytweedie", cytweedie(dtype), rows, costs_at_most(1)),
            Contender("Gamma", gamma(dtype), rows),
        ]
        for rows in (1024, 200_000)
        for dtype in ("float64", "float32")
    }
)
