"""The operators `torch.ops.cytweedie.*`, and the derivatives of the log-density among them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from cytweedie.compat import _host

LAW = "Tensor mu, Tensor phi, Tensor p, Tensor? resolution"
ONLY_TWICE = "log_prob has only first and second derivatives, and at most one in forward mode"
ONLY_LOG_PROB = "a Tweedie's cdf, icdf and rounded variance have no derivatives; use no_grad"
# A product of two numbers in single precision errs by up to twice 6e-8.
COUNT_ERROR = 2e-7
# Above this, over one fraction in 250 is within that error of a whole number, so it is no sign.
LARGEST_COUNT = 1e4


def _to_host(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if tensor is None else tensor.numpy(force=True) for tensor in tensors]


def _on_host(function: Callable[..., _host.Arrays], *tensors: Any) -> Any:
    results = tuple(map(torch.from_numpy, function(*_to_host(tensors))))
    if not tensors[0].is_cpu:
        results = tuple(result.to(tensors[0].device) for result in results)
    return results if len(results) > 1 else results[0]


def batch_first(in_dims: Sequence[int | None], tensors: Sequence[Any]) -> list[Any]:
    """The tensors with vmap's axis in front of all that they broadcast along."""
    pairs = list(zip(tensors, in_dims, strict=True))
    rank = max(tensor.ndim - (dim is not None) for tensor, dim in pairs if tensor is not None)
    return [
        tensor
        if dim is None
        else tensor.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - tensor.ndim))]
        for tensor, dim in pairs
    ]


def _elementwise(function: Callable[..., _host.Arrays], arguments: str, n_results: int) -> Any:
    """Register a function of the host as the operator of the same name."""

    def run(*tensors: Any) -> Any:
        return _on_host(function, *tensors)

    def allocate(*tensors: Any) -> Any:
        shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors if tensor is not None))
        results = tuple(tensors[0].new_empty(shape) for _ in range(n_results))
        return results if n_results > 1 else results[0]

    def run_batched(info: Any, in_dims: Any, *tensors: Any) -> Any:
        return operator(*batch_first(in_dims, tensors)), (0,) * n_results if n_results > 1 else 0

    schema = f"({arguments}) -> ({', '.join(['Tensor'] * n_results)})"
    name = f"cytweedie::{function.__name__}"
    operator = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    operator.register_fake(allocate)
    operator.register_vmap(run_batched)
    return operator


gradient = _elementwise(_host.gradient, f"Tensor y, {LAW}", 4)


@torch.library.custom_op(
    "cytweedie::draw", mutates_args=(), schema=f"(Tensor seed, {LAW}) -> Tensor"
)
def draw(seed: Tensor, *law: Any) -> Tensor:
    """One draw for each element of the parameters, which have one shape."""
    return _on_host(functools.partial(_host.draw, int(seed), law[0].shape), *law)


draw.register_fake(lambda seed, mu, *rest: mu.new_empty(mu.shape))


@draw.register_vmap
def _draw_in_turn(info: Any, in_dims: Any, *tensors: Any) -> tuple[Tensor, int]:
    pairs = list(zip(tensors, in_dims, strict=True))
    draws = [
        draw(*(tensor if dim is None else tensor.select(dim, k) for tensor, dim in pairs))
        for k in range(info.batch_size)
    ]
    return torch.stack(draws), 0


def _dot(factors: Sequence[Tensor | None], terms: Sequence[Tensor]) -> Tensor | None:
    """None stands for zero, as in autograd."""
    products = [a * b for a, b in zip(factors, terms, strict=True) if a is not None]
    return functools.reduce(torch.add, products) if products else None


def _without_derivatives(operator: Any, refusal: str) -> Callable[..., Any]:
    """An operator that has no rule would pass for a constant in forward mode."""

    class Refusing(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*tensors: Any) -> Any:
            return operator(*tensors)

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            """Nothing is needed to refuse."""

        @staticmethod
        def backward(ctx: Any, *changes: Any) -> Any:
            raise NotImplementedError(refusal)

        jvp = backward

    return torch.compiler.allow_in_graph(lambda *tensors: Refusing.apply(*tensors))


hessian = _without_derivatives(_elementwise(_host.hessian, f"Tensor y, {LAW}", 9), ONLY_TWICE)
cdf = _without_derivatives(_elementwise(_host.cdf, f"Tensor y, {LAW}", 1), ONLY_LOG_PROB)
ppf = _without_derivatives(_elementwise(_host.ppf, f"Tensor q, {LAW}", 1), ONLY_LOG_PROB)
variance = _without_derivatives(_elementwise(_host.variance, LAW, 1), ONLY_LOG_PROB)


class _Gradient(torch.autograd.Function):
    """The slopes are results too, so a second backward pass returns here for the Hessian."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*tensors: Any) -> Any:
        return gradient(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *output[1:])
        ctx.save_for_forward(*inputs, *output[1:])

    @staticmethod
    def backward(ctx: Any, of_value: Any, of_mu: Any, of_phi: Any, of_p: Any) -> Any:
        if ctx.needs_input_grad[0] or ctx.needs_input_grad[4]:
            raise NotImplementedError(_host.NO_DERIVATIVE)
        *inputs, by_mu, by_phi, by_p = ctx.saved_tensors
        if of_value is not None and of_mu is of_phi is of_p is None:
            return None, of_value * by_mu, of_value * by_phi, of_value * by_p, None
        second = hessian(*inputs)
        columns = zip((by_mu, by_phi, by_p), second[:3], second[3:6], second[6:], strict=True)
        return None, *(_dot((of_value, of_mu, of_phi, of_p), column) for column in columns), None

    @staticmethod
    def jvp(ctx: Any, *changes: Any) -> Any:
        if changes[0] is not None or changes[4] is not None:
            raise NotImplementedError(_host.NO_DERIVATIVE)
        *inputs, by_mu, by_phi, by_p = ctx.saved_tensors
        second = hessian(*inputs)
        rows = [(by_mu, by_phi, by_p), second[:3], second[3:6], second[6:]]
        return tuple(_dot(changes[1:4], row) for row in rows)


gradient.register_autograd(_Gradient.backward, setup_context=_Gradient.setup_context)


class _DirectValue(torch.autograd.Function):
    """A plain training step, with no dispatcher and one result: a third faster on 1,024 rows."""

    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Tensor:
        value, *slopes = _on_host(_host.gradient, *tensors)
        ctx.save_for_backward(*tensors, *slopes)
        return value

    @staticmethod
    def backward(ctx: Any, of_value: Tensor) -> Any:
        if ctx.needs_input_grad[0] or ctx.needs_input_grad[4]:
            raise NotImplementedError(_host.NO_DERIVATIVE)
        *inputs, by_mu, by_phi, by_p = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative will follow
            _, by_mu, by_phi, by_p = _Gradient.apply(*inputs)
        return None, of_value * by_mu, of_value * by_phi, of_value * by_p, None


# Nothing public says whether a transform, a tracer or forward mode is at work. If these names move,
# only speed is lost.
_is_transformed = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
_is_traced = getattr(torch._C, "_len_torch_dispatch_stack", lambda: True)


def _is_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def _is_readable(tensor: Tensor) -> bool:
    """Whether numpy may read it directly, with no transform or tracer left unaware."""
    return tensor.is_cpu and not (
        torch.compiler.is_compiling() or _is_transformed() or _is_traced()
    )


def is_seen_above(tensor: Tensor, bound: float) -> bool:
    """False if in doubt. It takes a third of the time of a constraint's check."""
    return _is_readable(tensor) and tensor.numpy(force=True).min(initial=np.inf) > bound


@torch.compiler.allow_in_graph  # torch.compile cannot look inside a Function that has a jvp
def log_density(*tensors: Any) -> Tensor:
    """Of (y, mu, phi, p, resolution), which share one dtype and device."""
    if _is_readable(tensors[0]) and not _is_forward_mode():
        return _DirectValue.apply(*tensors)
    # The operator's own rule serves exported graphs, but neither torch.func nor forward mode.
    return _Gradient.apply(*tensors)[0]


def _are_counts(values: _host.Array) -> bool | None:
    """None if the values say nothing either way."""
    values = values[(values > 0) & (values < LARGEST_COUNT)]
    return np.allclose(values, values.round(), COUNT_ERROR, 0) if len(values) else None


@torch.library.custom_op("cytweedie::check_targets", mutates_args=["is_continuous"])
def check_targets(
    y: Tensor, weight: Tensor | None, allows_zero: bool, is_continuous: Tensor | None
) -> Tensor:
    """Refuse a loss's bad targets, which only an operator can read under compile and vmap.

    The result is 0. The caller adds it to y, or a compiler would drop the check as unused.

    Counts are refused until a batch has shown fractions, which sets `is_continuous`: a later batch
    with a few whole amounts must not end a long run.
    """
    targets, weights = _to_host([y, weight])
    if weights is None:
        weights = np.ones(())
    else:
        targets, weights = np.broadcast_arrays(targets, weights)
        targets, weights = targets[weights != 0], weights[weights != 0]
    for name, values in ("target", targets), ("weight", weights):
        if not (is_good := (values >= 0) & (values < np.inf)).all():
            raise ValueError(f"a {name} is {values[~is_good][0]}: it must be finite, and 0 or more")
    if not (allows_zero or targets.all()):
        raise ValueError("a target is 0, which needs p below 2. Lower p, or pass resolution=")
    if is_continuous is not None and not is_continuous:
        cause = "are whole numbers, on which the density drives p to 1"
        other = "or resolution=0 if nothing was rounded"
        if are_counts := _are_counts(targets):
            raise ValueError(f"the targets {cause}. Pass resolution=1 for counts, {other}")
        if _are_counts(targets * weights):
            raise ValueError(
                f"the targets times their weights {cause}. Pass resolution=1 / weight in each "
                f"call for counts over exposures, {other}"
            )
        is_continuous.fill_(are_counts is not None)
    return y.new_zeros(())


check_targets.register_fake(lambda y, *rest: y.new_empty(()))


@check_targets.register_vmap
def _check_batched(info: Any, in_dims: Any, y: Any, weight: Any, *rest: Any) -> Any:
    y, weight = batch_first(in_dims[:2], [y, weight])
    return check_targets(y, weight, *rest), None
