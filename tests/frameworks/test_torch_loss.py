"""TweedieNLLLoss: its value, what it refuses, and what a network learns from it."""

import itertools

import numpy as np
import pytest
import torch
from support import assert_close
from torch import func

import cytweedie as tw
from cytweedie.compat.torch import TweedieNLLLoss

Y = torch.tensor([0, 0.3, 2.5, 1.1], dtype=torch.float64)
WEIGHT = torch.tensor([1, 0.5, 2, 3], dtype=torch.float64)
OUTPUTS = torch.linspace(-1, 1, 12, dtype=torch.float64).reshape(4, 3)


@pytest.mark.parametrize(
    ("phi", "p"), list(itertools.product([2, "learned", "by_row"], [1.3, "learned", "by_row"]))
)
def test_each_source_of_phi_and_p(phi, p):
    loss = TweedieNLLLoss(phi, p).double()
    outputs = OUTPUTS[:, : loss.n_outputs].clone().requires_grad_()
    raw = outputs.detach().numpy()
    law = (
        np.exp(raw[:, 0]),
        {"learned": 1, "by_row": np.exp(raw[:, min(1, loss.n_outputs - 1)])}.get(phi, phi),
        {"learned": 1.5, "by_row": 1.01 + 0.98 / (1 + np.exp(-raw[:, -1]))}.get(p, p),
    )
    value = loss(outputs, Y, WEIGHT)
    assert_close(value.item(), -tw.loglik(Y, *law, weights=WEIGHT) / 4, 1e-12)
    torch.testing.assert_close(-loss.distribution(outputs, WEIGHT).log_prob(Y).mean(), value)
    assert torch.autograd.gradcheck(lambda outputs: loss(outputs, Y, WEIGHT), outputs)
    value.backward()
    assert sum(bool(each.grad) for each in loss.parameters()) == [phi, p].count("learned")


def test_reductions():
    mean, total, each = (TweedieNLLLoss(reduction=name)(Y, Y) for name in ("mean", "sum", "none"))
    torch.testing.assert_close((mean, total), (each.mean(), each.sum()))


def test_a_column_is_a_vector():
    loss, x = TweedieNLLLoss(), OUTPUTS[:, 0]
    for arguments in itertools.product(*[(each, each[:, None]) for each in (x, Y, WEIGHT)]):
        torch.testing.assert_close(loss(*arguments), loss(x, Y, WEIGHT))
    assert loss.distribution(x[:, None], WEIGHT[:, None]).batch_shape == (4,)
    with pytest.raises(ValueError, match=r"input has shape \(4, 3\), but must have \(4, 1\)"):
        loss(OUTPUTS, Y)
    with pytest.raises(ValueError, match="weight has shape"):
        loss(x, Y, WEIGHT[:3])


def test_a_weight_for_each_series():
    loss, y = TweedieNLLLoss(), OUTPUTS.abs()
    expected = loss(OUTPUTS.ravel(), y.ravel(), WEIGHT.repeat_interleave(3))
    torch.testing.assert_close(loss(OUTPUTS, y, WEIGHT[:, None]), expected)


@pytest.mark.parametrize("is_rounded", [False, True])
def test_a_row_of_zero_weight_may_hold_anything(is_rounded):
    def evaluate(outputs, y, weight):
        loss, outputs = TweedieNLLLoss("by_row", "learned"), outputs[:, :2].clone().requires_grad_()
        value = loss(outputs, y, weight, resolution=1 / weight if is_rounded else None)
        value.backward()
        return value, outputs.grad[:4], loss.logit_p.grad, outputs.grad[4:].sum()

    padded = [torch.cat([each, each[:1] * np.nan]) for each in (OUTPUTS, Y)]
    weight = torch.cat([WEIGHT, torch.zeros(1)])
    torch.testing.assert_close(evaluate(*padded, weight), evaluate(OUTPUTS, Y, WEIGHT))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_counts_need_a_resolution(dtype):
    counts, x = torch.tensor([0, 1, 3, 0], dtype=dtype), torch.zeros(4)
    loss = TweedieNLLLoss()
    assert loss(x, 0 * counts).isfinite()
    with pytest.raises(ValueError, match=r"whole numbers.*resolution=1 for counts"):
        loss(x, counts)
    exposure = torch.tensor([0.3, 0.7, 0.9, 1])
    with pytest.raises(ValueError, match="resolution=1 / weight"):
        loss(x, counts / exposure, exposure)
    assert loss(x, counts / exposure, exposure, resolution=1 / exposure).isfinite()
    assert TweedieNLLLoss(resolution=0)(x, counts) != TweedieNLLLoss(resolution=1)(x, counts)


def test_whole_amounts_do_not_end_a_run_on_continuous_data():
    loss, resumed = TweedieNLLLoss(), TweedieNLLLoss()
    loss(Y, Y)
    resumed.load_state_dict(loss.state_dict())
    assert loss(Y, Y.round()) == resumed(Y, Y.round())


@pytest.mark.parametrize(
    ("options", "y", "weight", "message"),
    [
        ({}, -Y, None, "a target is -0.3"),
        ({}, Y / Y, None, "a target is nan"),
        ({}, Y, -WEIGHT, "a weight is -1"),
        ({"p": 2}, Y, None, "needs p below 2"),
        ({"bounds": (1.5, 3)}, Y, WEIGHT, "needs p below 2"),
        ({"p": 1}, Y, None, "p is 1"),
        ({"phi": "learn"}, Y, None, "phi is 'learn'"),
        ({"p": 1.5, "bounds": (1.1, 1.9)}, Y, None, "leave them out"),
        ({"bounds": (1, 2)}, Y, None, "bounds are"),
        ({"reduction": "max"}, Y, None, "reduction is"),
        ({"resolution": "auto"}, Y, None, "resolution is"),
    ],
)
def test_refusals(options, y, weight, message):
    with pytest.raises(ValueError, match=message):
        TweedieNLLLoss(**options)(Y, y, weight)


def test_overflowing_outputs_raise_nothing():
    assert TweedieNLLLoss("by_row", "by_row")(1e4 * OUTPUTS, Y).isnan()


def test_gradients_by_row():
    loss, outputs = TweedieNLLLoss("by_row", "by_row", reduction="sum"), OUTPUTS.clone()
    by_row = func.vmap(func.grad(loss))(outputs, Y, WEIGHT)
    loss(outputs.requires_grad_(), Y, WEIGHT).backward()
    torch.testing.assert_close(by_row, outputs.grad)


def test_weights_have_derivatives():
    loss = TweedieNLLLoss("by_row", "by_row")
    weight = WEIGHT.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda w: loss(OUTPUTS, Y, w), weight, check_forward_ad=True)


def test_compile():
    loss, outputs = TweedieNLLLoss("by_row"), OUTPUTS[:, :2].clone().requires_grad_()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="whole numbers"):
        compiled(outputs, Y.round(), WEIGHT)
    values = [function(outputs, Y, WEIGHT) for function in (compiled, loss)]
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(v, (outputs, loss.logit_p)) for v in values))


def train(network, loss, x, y, steps):
    optimiser = torch.optim.LBFGS(
        [*network.parameters(), *loss.parameters()], max_iter=steps, line_search_fn="strong_wolfe"
    )

    def closure():
        optimiser.zero_grad()
        value = loss(network(x), y)
        value.backward()
        return value

    optimiser.step(closure)


def test_a_network_recovers_phi_and_p_by_row():
    torch.manual_seed(0)
    x = 2 * torch.rand(8000, 2) - 1
    mu, phi, p = (x[:, 0] + x[:, 1]).exp(), (0.8 * x[:, 0]).exp(), 1.5 + 0.25 * (2 * x[:, 1]).tanh()
    y = torch.tensor(tw.rvs(mu, phi, p, rng=0), dtype=torch.float32)
    network = torch.nn.Sequential(torch.nn.Linear(2, 6), torch.nn.Tanh(), torch.nn.Linear(6, 3))
    loss = TweedieNLLLoss("by_row", "by_row")
    train(network, loss, x, y, 60)
    law = loss.distribution(network(x))
    # The best constants would miss p by 0.16 and log phi by 0.4.
    assert (law.p - p).abs().mean() < 0.025
    assert (law.phi / phi).log().abs().mean() < 0.06
    assert (law.mu / mu).log().abs().mean() < 0.06


def test_counts_give_their_own_power():
    torch.manual_seed(0)
    x = torch.randn(1000, 1)
    counts = tw.Tweedie((1 + 0.7 * x[:, 0]).exp().numpy(), 2, 1.5, resolution=1).rvs(rng=0)
    loss = TweedieNLLLoss(resolution=1)
    train(torch.nn.Linear(1, 1), loss, x, torch.tensor(counts), 20)
    profile = tw.GLM(x.numpy(), counts).profile(resolution=1, adjust=False)
    assert abs(loss.p.item() - profile.p) < 0.25 * profile.se
    assert abs(loss.p.item() - 1.5) < 3 * profile.se
