"""The distribution in PyTorch, under each of its transformations, and in Pyro."""

import copy
import pickle

import numpy as np
import pyro
import pytest
import torch
from frameworks import cases
from pyro.distributions.torch_distribution import TorchDistributionMixin
from scipy import stats
from support import assert_close
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx

import cytweedie as tw
from cytweedie.compat.torch import Tweedie

rounded_or_not = pytest.mark.parametrize("resolution", [None, 1])


def rows(dtype=torch.float64):
    y, *law = (torch.tensor(values, dtype=dtype) for values in cases.ROWS)
    return y, *(values.requires_grad_() for values in law)


def log_prob(y, mu, phi, p, resolution=None):
    return Tweedie(mu, phi, p, resolution=resolution).log_prob(y)


def in_logs(theta, y, mu, phi, p):
    return log_prob(y, mu * theta[0].exp(), phi * theta[1].exp(), p + theta[2])


def by_double_backward(*columns):
    theta = torch.zeros(3, len(columns[0]), dtype=torch.float64, requires_grad=True)
    total = in_logs(theta, *map(torch.tensor, columns)).sum()
    [slopes] = torch.autograd.grad(total, theta, create_graph=True)
    second = [torch.autograd.grad(row.sum(), theta, retain_graph=True)[0] for row in slopes]
    return slopes.detach().T, torch.stack(second).permute(2, 0, 1)


def by_transforms(*columns):
    theta = torch.zeros(len(columns[0]), 3, dtype=torch.float64)
    transforms = func.grad, func.hessian
    return [func.vmap(each(in_logs))(theta, *map(torch.tensor, columns)) for each in transforms]


@cases.derivative_tables
@pytest.mark.parametrize("differentiate", [by_double_backward, by_transforms])
def test_derivatives(path, differentiate):
    cases.check_table(path, differentiate)


@rounded_or_not
@pytest.mark.parametrize("is_shared", [False, True])
def test_pytorchs_own_checks(resolution, is_shared):
    y, mu, phi, p = rows()
    law = (mu, phi[:2, None], p[0]) if is_shared else (mu, phi, p)

    def function(*law):
        return log_prob(y, *law, resolution)

    assert torch.autograd.gradcheck(function, law, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, law, check_fwd_over_rev=True)


def test_reverse_over_forward_mode():
    def function(mu):
        return log_prob(torch.tensor(2.0), mu, 0.1, 1.5)

    # The second derivative of (y mu^(1-p) / (1-p) - mu^(2-p) / (2-p)) / phi.
    assert func.jacrev(func.jacfwd(function))(torch.tensor(1.0)).item() == pytest.approx(-25)


def test_the_operators_are_registered_soundly():
    y, *law = rows()
    constant = [values.detach() for values in law]
    ops = torch.ops.cytweedie
    torch.library.opcheck(ops.gradient, (y[:, None], *law, None))
    for operator, arguments in [
        (ops.hessian, (y[:, None], *constant, None)),
        (ops.cdf, (y, *constant, y[2])),
        (ops.draw, (torch.tensor(1), *constant, None)),
        (ops.check_targets, (y + 0.5, None, True, torch.tensor(False))),
    ]:
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_gamma_is_pytorchs(dtype):
    y, mu, phi, _ = rows(dtype)
    ours, gamma = Tweedie(mu, phi, 2), torch.distributions.Gamma(1 / phi, 1 / (mu * phi))
    values = [law.log_prob(y + 0.5) for law in (ours, gamma)]
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (mu, phi)) for each in values))
    torch.testing.assert_close(ours.cdf(y), gamma.cdf(y))
    torch.testing.assert_close((ours.mean, ours.stddev), (gamma.mean, gamma.stddev))


def test_quantiles():
    law = Tweedie(torch.tensor(2.0).double(), 0.5, 3)
    q = torch.tensor([-0.1, 0, 0.3, 0.9, 1, 1.1], dtype=torch.float64)
    np.testing.assert_allclose(law.icdf(q), stats.invgauss(1, scale=2).ppf(q), rtol=1e-9)


def test_counts():
    k = torch.arange(60, dtype=torch.float64)
    law = Tweedie(torch.tensor(0.8, dtype=torch.float64), 1.5, 1.4, resolution=1)
    assert_close(
        law.log_prob(k[:9]), cases.compound_log_probability(np.arange(9), 0.8, 1.5, 1.4), 1e-7
    )
    masses = law.log_prob(k).exp()
    torch.testing.assert_close(law.cdf(k), masses.cumsum(0))
    torch.testing.assert_close((law.mean, law.variance), (masses @ k, masses @ (k - 0.8) ** 2))
    assert law.icdf(law.cdf(k[:9]) - 1e-9).equal(k[:9])
    torch.manual_seed(0)
    draws = law.expand([2]).sample([10_000])
    assert draws.equal(draws.round())
    assert abs(draws.mean() - 0.8) < 5 * stats.sem(draws.ravel())


def test_a_step_that_single_precision_cannot_hold():
    law, k = Tweedie(20, 1, 1.5, resolution=0.1), torch.arange(400.0)
    torch.testing.assert_close(law.cdf(k / 10), law.log_prob(k / 10).exp().cumsum(0))


def test_draws_follow_pytorchs_seed():
    law = Tweedie(torch.full((2,), 2.0, requires_grad=True), 1.5, 1.4)
    torch.manual_seed(0)
    first, second = law.sample([10_000]), law.sample([10_000])
    torch.manual_seed(0)
    assert first.equal(law.sample([10_000]))
    assert not first.equal(second)
    assert (first.shape, first.dtype, first.requires_grad) == ((10_000, 2), torch.float32, False)
    cases.assert_drawn_from(first, 2, 1.5, 1.4)
    assert Tweedie(1, 1, 1.5).sample().shape == ()


@pytest.mark.parametrize(("randomness", "n_distinct"), [("same", 1), ("different", 3)])
def test_draws_under_vmap(randomness, n_distinct):
    draw = func.vmap(lambda mu: Tweedie(mu, 1, 2.5).sample([4]), randomness=randomness)
    assert len(draw(torch.ones(3)).unique(dim=0)) == n_distinct


def test_vmap_over_any_axis():
    y, mu, phi, p = (values.detach() for values in rows())
    means, powers = mu[:, None] * phi[:3], p[:3]
    batched = func.vmap(log_prob, (None, 1, None, 0))(y, means, phi[:2, None], powers)
    expected = tw.logpdf(y, means.T[:, None], phi[:2, None], powers[:, None, None])
    assert_close(batched, expected, 1e-12)


def test_shapes_and_dtypes():
    law = Tweedie(torch.tensor([1, 2]), torch.ones(3, 1, dtype=torch.int32), 1.5)
    assert (law.batch_shape, law.event_shape, law.p[0, 0]) == ((3, 2), (), 1.5)
    wide = law.expand([4, 3, 2])
    assert wide.log_prob(torch.tensor(1)).equal(law.log_prob(torch.ones(4, 1, 1)))
    assert law.log_prob(torch.ones(0, 1, 1)).shape == (0, 3, 2)
    assert torch.distributions.Independent(wide, 2).log_prob(wide.sample()).shape == (4,)
    half = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    value = log_prob(torch.tensor(2), half, 0.1, 1.5)
    value.sum().backward()
    assert (value.dtype, half.grad.tolist()) == (torch.float32, [10, 10])
    for twin in copy.deepcopy(law), pickle.loads(pickle.dumps(law)):
        assert twin.cdf(torch.tensor(1.0)).equal(law.cdf(torch.tensor(1.0)))


@pytest.mark.parametrize(
    "bad",
    [
        {"mu": -1},
        {"phi": 0},
        {"phi": torch.tensor([1, np.nan])},
        {"p": 1},
        {"resolution": -1},
        {"resolution": "auto"},
        {"resolution": torch.tensor([1, -1])},
    ],
)
def test_validation_names_the_argument(bad):
    with pytest.raises(ValueError, match=f"(parameter |^){next(iter(bad))} "):
        Tweedie(**{"mu": 1, "phi": 1, "p": 1.5} | bad)


def test_values_are_validated():
    with pytest.raises(ValueError, match="support"):
        Tweedie(1, 1, 1.5).expand([2]).log_prob(torch.tensor(-1.0))
    assert Tweedie(1, 1, 1.5, validate_args=False).log_prob(torch.tensor(-1.0)) == -np.inf


@rounded_or_not
def test_impossible_parameters_give_nan(resolution):
    parameters = torch.tensor(cases.MOSTLY_IMPOSSIBLE, requires_grad=True)
    law, x = Tweedie(*parameters, validate_args=False, resolution=resolution), torch.tensor(0.9)
    [slopes] = torch.autograd.grad(law.log_prob(x).sum(), parameters, create_graph=True)
    [second] = torch.autograd.grad(slopes.sum(), parameters)
    for values in law.log_prob(x), slopes, second, law.cdf(x), law.icdf(x), law.sample([2]):
        cases.assert_only_the_last_is_a_number(values.detach())


@rounded_or_not
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_extreme_parameters_raise_nothing(resolution, dtype):
    parameters = torch.tensor(cases.EXTREME).to(dtype).requires_grad_()
    law = Tweedie(*parameters, validate_args=False, resolution=resolution)
    values = law.log_prob(torch.tensor([[0.0], [2.0]]))
    values.sum().backward()
    assert not (values == np.inf).any()
    assert not (law.sample() < 0).any()


def test_no_exposure_has_no_gradient():
    log_rate = torch.zeros((), requires_grad=True)
    log_prob(
        torch.tensor([0.0, 2]), torch.tensor([0, 1]) * log_rate.exp(), 0.1, 1.5
    ).sum().backward()
    assert log_rate.grad == pytest.approx(10)


def test_missing_derivatives_are_refused():
    y, mu, phi, p = rows()
    with pytest.raises(NotImplementedError, match="not in y"):
        log_prob(mu, mu, phi, p).sum().backward()
    with pytest.raises(NotImplementedError, match="not in y"):
        func.jacfwd(log_prob)(y, mu, phi, p)
    with pytest.raises(NotImplementedError, match="or resolution"):
        log_prob(y, mu, phi, p, phi).sum().backward()
    with pytest.raises(NotImplementedError, match="first and second"):
        func.grad(func.grad(func.grad(lambda mu: log_prob(y[1], mu, 1, 1.5))))(mu[0])
    for transform in func.jacrev, func.jacfwd:
        with pytest.raises(NotImplementedError, match="no derivatives"):
            transform(lambda mu: Tweedie(mu, phi, p).cdf(y))(mu)


@rounded_or_not
def test_compile(resolution):
    y, *law = rows(torch.float32)
    compiled = torch.compile(log_prob, fullgraph=True, dynamic=True, backend="aot_eager")
    values = [function(y, *law, resolution) for function in (compiled, log_prob)]
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), law) for each in values))


def test_compiled_transforms():
    arguments = [values.detach() for values in rows()]
    by_row = func.vmap(func.grad(log_prob, argnums=3))
    compiled = torch.compile(by_row, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*arguments), by_row(*arguments))


def test_eager_calls_take_the_direct_route():
    """If this fails, PyTorch has moved a private name that _torch_operators.py looks for."""
    assert "DirectValue" in log_prob(*rows()).grad_fn.name()


def test_tracers_see_the_operator():
    y, mu, phi, p = (values.detach() for values in rows())
    traced = make_fx(lambda mu: Tweedie(mu, phi, p, validate_args=False).log_prob(y))(mu)
    torch.testing.assert_close(traced(2 * mu), log_prob(y, 2 * mu, phi, p))
    law = Tweedie(mu.to("meta"), 1, p[0], validate_args=False)
    assert law.log_prob(y[:, None].to("meta")).shape == (5, 5)


class PyroTweedie(Tweedie, TorchDistributionMixin):
    pass


@pytest.mark.parametrize(
    "law", [Tweedie, lambda *law: PyroTweedie(*law).mask(True).to_event(0)], ids=["plain", "mixin"]
)
def test_pyro_fits_and_predicts(law):
    y = torch.tensor(tw.rvs(2, 1.5, 1.4, size=500, rng=0))

    def model(y=None):
        mu = pyro.sample("mu", pyro.distributions.LogNormal(0.0, 10.0))
        with pyro.plate("rows", 500):
            pyro.sample("y", law(mu, 1.5, 1.4), obs=y)

    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    guide = pyro.infer.autoguide.AutoDelta(model, pyro.infer.autoguide.init_to_feasible)
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), pyro.infer.Trace_ELBO())
    for _ in range(120):
        svi.step(y)
    assert guide()["mu"].item() == pytest.approx(y.mean().item(), rel=0.01)
    draws = pyro.infer.Predictive(model, guide=guide, num_samples=20)()["y"]
    cases.assert_drawn_from(draws, y.mean().item(), 1.5, 1.4)
