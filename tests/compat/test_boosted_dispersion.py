"""The LightGBM recipe recovers a mean and a dispersion that depend on different features."""

import inspect
import runpy

import numpy as np
import pytest
from support import TESTS

import cytweedie as tw


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(TESTS.parent / "examples/boosted_dispersion.py"))


def log_error(estimates, truth):
    return np.abs(np.log(estimates / truth)).mean()


def test_the_example_recovers_all_three_parameters(example):
    assert example["p"] == 1.5
    # The best constants would miss log mu by 0.6 and log phi by 0.5.
    assert log_error(example["mu"], example["true_mu"]) < 0.15
    assert log_error(example["phi"], example["true_phi"]) < 0.1


@pytest.mark.parametrize(("scale", "p"), [(4, 1.2), (600, 1.5)], ids=["few zeros", "96% zeros"])
def test_without_weights(example, scale, p):
    X, mu = example["X"], example["true_mu"]
    phi = scale * np.exp(X[:, 1])
    y = tw.rvs(mu, phi, p, rng=1)
    train, held_out = (X[:9000], y[:9000], None), (X[9000:], y[9000:], None)
    predict, loss = example["boost"](train, held_out, p, **example["options"])
    assert log_error(predict(X)[1], phi) < 0.2
    assert loss == pytest.approx(-tw.logpdf(y[9000:], *predict(X[9000:]), p).mean(), rel=1e-6)


def test_the_docs_show_this_recipe(example):
    page = (TESTS.parent / "docs/frameworks.md").read_text("utf-8")
    assert inspect.getsource(example["boost"]) in page
