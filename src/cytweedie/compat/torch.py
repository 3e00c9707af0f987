"""The exact Tweedie likelihood in PyTorch: a distribution, and a loss."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, Literal

from cytweedie.errors import require

require("torch", "torch")

import torch
from torch import Tensor
from torch.distributions import constraints

from cytweedie.compat import _host
from cytweedie.compat import _torch_operators as operators

__all__ = ["Tweedie", "TweedieNLLLoss"]

Source = float | Literal["learned", "by_row"]

BOUNDS = (1.01, 1.99)  # those of a profile of data with zeros


def _floats(*values: Any) -> list[Any]:
    """Tensors of one dtype, at least float32, on one device. None stays None."""
    kinds = {
        (v.dtype, v.is_cpu) if isinstance(v, Tensor) else None for v in values if v is not None
    }
    if kinds == {(torch.float32, True)} or kinds == {(torch.float64, True)}:  # the usual case
        return list(values)
    tensors = [value for value in values if isinstance(value, Tensor)]
    dtypes = {tensor.dtype for tensor in tensors}
    if any(dtype.is_complex for dtype in dtypes):
        raise TypeError("a Tweedie variable and its parameters must be real, not complex")
    floats = [dtype for dtype in dtypes if dtype.is_floating_point] or [torch.get_default_dtype()]
    dtype = torch.float64 if torch.float64 in floats else torch.float32
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
    return [v if v is None else torch.as_tensor(v, dtype=dtype, device=device) for v in values]


class Tweedie(torch.distributions.Distribution):
    """The Tweedie distribution with mean mu and variance phi mu^p, for p > 1.

    `log_prob` has first and second derivatives in mu, phi and p. `cdf`, `icdf` and `sample` have
    none. Without validation, an impossible parameter gives NaN in its own rows.

    Parameters
    ----------
    mu, phi, p : float or Tensor
        They broadcast. Below p = 2 there is an atom at zero, whose probability `log_prob` gives.
    validate_args : bool, optional
        As for every distribution of PyTorch.
    resolution : float or Tensor, optional
        The step to which values are rounded: 1 for counts. Every method is then that of the
        rounded variable, and mu is its mean.

    Examples
    --------
    >>> import torch
    >>> from cytweedie.compat.torch import Tweedie
    >>> mu = torch.tensor(1.0, requires_grad=True)
    >>> Tweedie(mu, 0.1, 1.5).log_prob(torch.tensor(2.0)).backward()
    >>> mu.grad
    tensor(10.)
    """

    arg_constraints = {  # noqa: RUF012
        "mu": constraints.nonnegative,
        "phi": constraints.positive,
        "p": constraints.greater_than(1.0),
    }
    support = constraints.nonnegative
    _validate_args: bool

    def __init__(
        self,
        mu: Tensor | float,
        phi: Tensor | float,
        p: Tensor | float,
        validate_args: bool | None = None,
        *,
        resolution: Tensor | float | None = None,
    ) -> None:
        *law, step = _floats(mu, phi, p, _host.checked_resolution(resolution))
        if step is None:
            law = [*torch.broadcast_tensors(*law), None]
        else:
            law = torch.broadcast_tensors(*law, step)
            self.arg_constraints = self.arg_constraints | {"resolution": constraints.positive}
        self.mu, self.phi, self.p, self.resolution = law
        validates = self._validate_args if validate_args is None else validate_args
        # PyTorch's validation takes a sixth of a small step's time, so it sees only doubtful cases.
        is_valid = (
            validates
            and self.arg_constraints is Tweedie.arg_constraints
            and all(map(operators.is_seen_above, law, (0, 0, 1)))
        )
        super().__init__(self.mu.shape, validate_args=validates and not is_valid)
        self._validate_args = validates

    def _law(self, shape: Any) -> list[Any]:
        law = self.mu, self.phi, self.p, self.resolution
        return [None if tensor is None else tensor.expand(shape) for tensor in law]

    def _arguments(self, value: Any, validate: bool) -> list[Any]:
        if validate:
            self._validate_sample(value)
        return _floats(value, self.mu, self.phi, self.p, self.resolution)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Tweedie:
        new = self._get_checked_instance(Tweedie, _instance)
        new.mu, new.phi, new.p, new.resolution = self._law(batch_shape)
        new.arg_constraints = self.arg_constraints
        super(Tweedie, new).__init__(new.mu.shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    @property
    def mean(self) -> Tensor:
        return self.mu

    @property
    def variance(self) -> Tensor:
        if self.resolution is None:
            return self.phi * self.mu**self.p
        return operators.variance(*self._law(self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return operators.log_density(*self._arguments(value, self._validate_args))

    def cdf(self, value: Tensor) -> Tensor:
        return operators.cdf(*self._arguments(value, self._validate_args))

    def icdf(self, value: Tensor) -> Tensor:
        return operators.ppf(*self._arguments(value, False))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        with torch.no_grad():
            seed = torch.randint(1 << 62, (), device="cpu")
            return operators.draw(seed, *self._law(self._extended_shape(sample_shape)))

    __call__ = sample  # which is how Pyro draws


def _reshaped(name: str, tensor: Tensor, shape: Any) -> Tensor:
    """Only axes of length 1 may differ, so a column never broadcasts against a vector."""
    if [n for n in tensor.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must have {tuple(shape)}")
    return tensor.reshape(shape)


def _by_row(name: str, values: Any, shape: Any) -> Any:
    """A number, or a tensor with the targets' axes, along some of which it may be shared."""
    if not isinstance(values, Tensor) or not values.ndim:
        return values
    if values.ndim == len(shape) and all(
        n in (1, m) for n, m in zip(values.shape, shape, strict=True)
    ):
        return values
    return _reshaped(name, values, shape)


class TweedieNLLLoss(torch.nn.Module):
    """The exact negative log-likelihood of a network's unconstrained outputs.

    The outputs' last axis holds log mu; then log phi, if phi is "by_row"; then, if p is "by_row",
    the logit of p's place between `bounds`. For log mu alone that axis may be left out.

    Parameters
    ----------
    phi, p : float, "learned" or "by_row"
        A given number; one parameter of this module, so give `parameters()` to the optimiser; or
        an output of the network. Learned ones start at phi = 1 and the middle of `bounds`.
    resolution : float, optional
        The step to which targets were rounded: 1 for counts, 0 for exact values. Without it,
        targets that are all whole numbers are refused.
    bounds : pair of float
        The range of a p that is not given. Zeros need it to end below 2, unless they are rounded.
    reduction : {"mean", "sum", "none"}
        The mean is over the rows whose weight is not zero.

    Examples
    --------
    >>> import torch
    >>> from cytweedie.compat.torch import TweedieNLLLoss
    >>> loss = TweedieNLLLoss(phi=0.1, p=1.5, resolution=0, reduction="none")
    >>> loss(torch.zeros(2), torch.tensor([0.0, 2.0]))
    tensor([20.0000,  3.7257])
    """

    def __init__(
        self,
        phi: Source = "learned",
        p: Source = "learned",
        *,
        resolution: float | None = None,
        bounds: tuple[float, float] | None = None,
        reduction: Literal["mean", "sum", "none"] = "mean",
    ) -> None:
        super().__init__()
        for name, value, least in ("phi", phi, 0), ("p", p, 1):
            is_number = isinstance(value, Real) and least < float(value) < math.inf
            if not (is_number or (isinstance(value, str) and value in ("learned", "by_row"))):
                raise ValueError(
                    f'{name} is {value!r}: it must be a number above {least}, "learned" or "by_row"'
                )
        if bounds is not None and not isinstance(p, str):
            raise ValueError("bounds are for a p that is learned or by row; leave them out")
        low, high = BOUNDS if bounds is None else bounds
        if not 1 < low < high < math.inf:
            raise ValueError(f"bounds are {bounds!r}: they must be finite, rising and above 1")
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f'reduction is {reduction!r}: it must be "mean", "sum" or "none"')
        if not isinstance(resolution, Real | str | None):
            raise TypeError("resolution must be a number here; pass one by row in each call")
        _host.checked_resolution(resolution)
        self._phi, self._p = phi, p
        self.resolution, self.bounds, self.reduction = resolution, (low, high), reduction
        self.n_outputs = 1 + (phi == "by_row") + (p == "by_row")
        self.log_phi = torch.nn.Parameter(torch.zeros(())) if phi == "learned" else None
        self.logit_p = torch.nn.Parameter(torch.zeros(())) if p == "learned" else None
        self.register_buffer("is_continuous", torch.tensor(False))

    def extra_repr(self) -> str:
        return f"phi={self._phi!r}, p={self._p!r}, resolution={self.resolution!r}"

    def _power(self, logit: Tensor) -> Tensor:
        low, high = self.bounds
        return low + (high - low) * logit.sigmoid()

    @property
    def phi(self) -> Any:
        """The dispersion now: a tensor if it is learned, and otherwise as it was given."""
        return self._phi if self.log_phi is None else self.log_phi.exp()

    @property
    def p(self) -> Any:
        """The power now: a tensor if it is learned, and otherwise as it was given."""
        return self._p if self.logit_p is None else self._power(self.logit_p)

    def _law(self, columns: Tensor, weight: Tensor | None) -> tuple[Any, Any, Any]:
        phi = columns[..., 1].exp() if self._phi == "by_row" else self.phi
        p = self._power(columns[..., -1]) if self._p == "by_row" else self.p
        return columns[..., 0].exp(), phi if weight is None else phi / weight, p

    def _columns(self, input: Tensor, shape: Any) -> Tensor:
        return _reshaped("input", input, (*shape, self.n_outputs))

    def distribution(
        self, input: Tensor, weight: Tensor | None = None, *, resolution: Any = None
    ) -> Tweedie:
        """The distribution that these outputs predict. The arguments are those of `forward`."""
        resolution = self.resolution if resolution is None else resolution
        input, weight = _floats(input, weight)
        has_axis = self.n_outputs > 1 or (input.ndim > 1 and input.shape[-1] == 1)
        shape = input.shape[:-1] if has_axis else input.shape
        law = self._law(self._columns(input, shape), _by_row("weight", weight, shape))
        return Tweedie(*law, resolution=_by_row("resolution", resolution, shape))

    def forward(
        self, input: Tensor, target: Tensor, weight: Tensor | None = None, *, resolution: Any = None
    ) -> Tensor:
        """`weight` holds prior weights: a row has dispersion phi / weight, and 0 leaves it out.

        `resolution` replaces the module's, and may differ by row: a count divided by its exposure
        has the step 1 / exposure.
        """
        resolution = self.resolution if resolution is None else resolution
        step = _host.checked_resolution(resolution)
        input, y, weight, step = _floats(input, target, weight, step)
        columns = self._columns(input, y.shape)
        weight, step = _by_row("weight", weight, y.shape), _by_row("resolution", step, y.shape)
        highest_p = self.bounds[1] if isinstance(self._p, str) else self._p
        is_continuous = self.is_continuous if resolution is None else None
        allows_zero = step is not None or highest_p < 2
        held = None if weight is None else weight.detach()
        y = y + operators.check_targets(y.detach(), held, allows_zero, is_continuous)
        if weight is not None:
            # Whatever the other rows hold must not reach a gradient, where 0 times NaN is NaN.
            kept = (weight != 0).expand(y.shape)
            columns = columns.where(kept[..., None], 0)
            y, weight, step = (x if x is None else x.where(kept, 1) for x in (y, weight, step))
        losses = -operators.log_density(*_floats(y, *self._law(columns, weight), step))
        if weight is not None:
            losses = losses.where(kept, 0)
        if self.reduction == "none":
            return losses
        if self.reduction == "sum":
            return losses.sum()
        return losses.mean() if weight is None else losses.sum() / kept.sum().clamp(min=1)
