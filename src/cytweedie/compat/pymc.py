"""The Tweedie distribution in PyMC."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cytweedie.compat import _host
from cytweedie.errors import require

require("pymc", "pymc")

import pytensor.tensor as pt
from pymc.distributions import Continuous
from pymc.distributions.dist_math import check_parameters
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.tensor.random.op import RandomVariable

__all__ = ["Tweedie"]


class _Elementwise(Op):
    """A function of the host, of (y, mu, phi, p, resolution). It has no derivatives."""

    __props__ = ()
    function: Callable[..., _host.Arrays]
    n_results: int

    def make_node(self, *arguments: Any) -> Apply:
        inputs = [pt.as_tensor_variable(argument) for argument in arguments]
        like = pt.add(*inputs).type
        dtype = "float32" if like.dtype == "float32" else "float64"
        inputs = [pt.atleast_Nd(variable, n=like.ndim).astype(dtype) for variable in inputs]
        outputs = [pt.tensor(dtype=dtype, shape=like.shape) for _ in range(self.n_results)]
        return Apply(self, inputs, outputs)

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        for cell, result in zip(output_storage, self.function(*inputs), strict=True):
            cell[0] = result


class _Hessian(_Elementwise):
    function = staticmethod(_host.hessian)
    n_results = 9


class _Gradient(_Elementwise):
    """The slopes are results too, so a second derivative returns here for the Hessian."""

    function = staticmethod(_host.gradient)
    n_results = 4

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        second = _Hessian()(*inputs)
        rows = outputs[1:], second[:3], second[3:6], second[6:]
        used = [
            (factor, row)
            for factor, row in zip(output_grads, rows, strict=True)
            if not isinstance(factor.type, DisconnectedType)
        ]
        slopes = []
        for k, parameter in enumerate(inputs[1:4]):
            shared = [axis for axis, is_one in enumerate(parameter.broadcastable) if is_one]
            slope = pt.add(*(factor * row[k] for factor, row in used))
            slopes.append(slope.sum(axis=shared, keepdims=True))
        by_y, by_step = (
            grad_not_implemented(self, k, inputs[k], _host.NO_DERIVATIVE) for k in (0, 4)
        )
        return [by_y, *slopes, by_step]

    pullback = L_op  # its name from PyTensor 3


class TweedieRV(RandomVariable):
    name = "tweedie"
    signature = "(),(),(),()->()"
    dtype = "floatX"
    _print_name = ("Tweedie", "\\operatorname{Tweedie}")

    @classmethod
    def rng_fn(cls, rng: Any, mu: Any, phi: Any, p: Any, resolution: Any, size: Any) -> Any:
        law = [np.asarray(values, np.float64) for values in (mu, phi, p, resolution)]
        return _host.draw(rng, np.broadcast(*law).shape if size is None else size, *law)[0]


class Tweedie(Continuous):
    """The Tweedie distribution with mean mu and variance phi mu^p, for p > 1.

    It serves for observed variables and predictive draws. MCMC cannot sample one that has an atom.

    Parameters
    ----------
    mu, phi, p : tensor_like
        They broadcast. Below p = 2 there is an atom at zero, whose probability `logp` gives.
    resolution : tensor_like, optional
        The step to which values are rounded: 1 for counts. `logp` and draws are then those of the
        rounded variable, and mu is its mean.

    Examples
    --------
    >>> import pymc as pm
    >>> from cytweedie.compat.pymc import Tweedie
    >>> round(float(pm.logp(Tweedie.dist(mu=1, phi=0.1, p=1.5), 2).eval()), 6)
    -3.725653
    """

    rv_op = TweedieRV()

    @classmethod
    def dist(cls, mu: Any, phi: Any, p: Any, *, resolution: Any = None, **kwargs: Any) -> Any:
        step = _host.checked_resolution(resolution)
        law = mu, phi, p, 0.0 if step is None else step
        return super().dist([pt.as_tensor_variable(values) for values in law], **kwargs)

    def logp(value: Any, mu: Any, phi: Any, p: Any, resolution: Any) -> Any:
        result = _Gradient()(value, mu, phi, p, resolution)[0]
        is_possible = ~pt.isnan(result) | pt.isnan(value)
        rule = "mu >= 0 (above 0 if p >= 2), phi > 0, p > 1, resolution > 0 if given, all finite"
        return check_parameters(result, is_possible, msg=rule)

    def support_point(rv: Any, *size_and_law: Any) -> Any:
        """PyMC asks for this only to start a sampler, whose steps would never land on an atom."""
        raise ValueError(
            f"the Tweedie variable {rv.name!r} is not observed, and MCMC would ignore its atoms. "
            "Give observed= with no missing values, and predict other rows with "
            "sample_posterior_predictive"
        )
