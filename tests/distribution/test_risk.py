"""Limited means, stop-loss premiums, tail means and the CRPS."""

import dask.array as da
import numpy as np
import pytest
from distribution.cases import RISKS, call, each, ordinary
from distribution.tables import ROWS_FOR_A_TABLE, one_row, p_by_row, read, reference
from scipy import integrate, special, stats
from support import assert_close

import cytweedie as tw

TOLERANCE = 1e-10
POWERS = [0, 1, 1.02, 1.5, 1.9, 2, 3, 50]
FIRST_ARGUMENT = {"limited_mean": "limit", "stop_loss": "retention", "tail_mean": "q", "crps": "y"}

each_power = pytest.mark.parametrize("p", POWERS)
tables = reference(own_only=["risk", "risk_p_above_2", "risk_special_powers"])


def assert_relative(actual, expected, tolerance=TOLERANCE, **inputs):
    __tracebackhide__ = True
    assert_close(actual, expected, tolerance, floor=1e-300, **inputs)


def assert_not_all_direct(name, actual, inputs):
    """A polynomial's value differs from the direct one in its last bits."""
    direct = [call(name, *row) for row in zip(*inputs.values(), strict=True)]
    assert np.mean(np.not_equal(actual, direct)) > 0.1


def table_of(name, path):
    """The inputs, and the values from ball arithmetic (see tests/reference)."""
    inputs, values = read(path)
    limited_mean, stop_loss, crps, q, tail_mean = values.T
    if name == "tail_mean":
        return inputs | {"y": q}, tail_mean
    return inputs, {"limited_mean": limited_mean, "stop_loss": stop_loss, "crps": crps}[name]


@each(RISKS)
@tables
@pytest.mark.parametrize("caller", [one_row, p_by_row])
@pytest.mark.usefixtures("instruction_set")
def test_against_ball_arithmetic(name, path, caller):
    inputs, expected = table_of(name, path)
    [(rows, actual)] = caller(getattr(tw, name), inputs)
    assert_relative(actual, expected[rows], **{key: x[rows] for key, x in inputs.items()})


@each(["tail_mean", "crps"])
@tables
@pytest.mark.usefixtures("instruction_set")
def test_large_calls_against_ball_arithmetic(name, path):
    """These read fitted curves. The other rows are missing, which costs nothing."""
    inputs, expected = table_of(name, path)
    padding = np.r_[1, np.full(ROWS_FOR_A_TABLE, np.nan)]
    rows = zip(*inputs.values(), strict=True)
    actual = [call(name, y, mu * padding, phi, p)[0] for y, mu, phi, p in rows]
    assert_relative(actual, expected, **inputs)
    assert_not_all_direct(name, actual, inputs)


@each(RISKS)
@reference(own_only=["risk"])
def test_surfaces_against_ball_arithmetic(name, path):
    inputs, expected = table_of(name, path)
    padding = np.r_[np.ones(256), np.full(4_000, np.nan)]
    rows = zip(*inputs.values(), strict=True)
    actual = [call(name, y * padding, mu, phi, p)[0] for y, mu, phi, p in rows]
    assert_relative(actual, expected, **inputs)
    assert_not_all_direct(name, actual, inputs)


@pytest.mark.parametrize("p", [1, 1.003, 1.05, 1.5, 2.5])
@pytest.mark.parametrize("q", [0.3, 0.99])
def test_fitted_tail_means_keep_the_kinks_at_the_atom_and_the_lattice(p, q):
    phi = np.geomspace(1e-3, 1e3, ROWS_FOR_A_TABLE)
    quantile = tw.ppf(q, 1, phi, p)
    expected = quantile + tw.stop_loss(quantile, 1, phi, p) / (1 - q)
    assert_relative(tw.tail_mean(q, 1, phi, p), expected, phi=phi)


@pytest.mark.parametrize(
    ("parameters", "amount", "stop_loss", "crps", "q", "tail_mean"),
    [  # The Poisson mixture of gammas in scipy, to ten digits.
        ((2, 1, 1.5), 3, 0.3385595508, 0.7740830258, 0.99, 8.516286399),
        ((100, 300, 1.5), 1000, 52.46590719, 908.1570524, 0.995, 5513.685599),
        ((6e7, 50, 1.5), 6.6e7, 268440.5706, 3818263.366, 0.995, 74656662.53),
    ],
)
def test_known_values(parameters, amount, stop_loss, crps, q, tail_mean):
    assert_relative(tw.stop_loss(amount, *parameters), stop_loss, 1e-9)
    assert_relative(tw.crps(amount, *parameters), crps, 1e-9)
    assert_relative(tw.tail_mean(q, *parameters), tail_mean, 1e-9)


@pytest.mark.parametrize("p", [1.05, 1.4, 1.8, 2, 2.5, 6])
def test_against_integrals_of_the_tails(p):
    def area(function, power, low, high):
        def integrand(v):
            return function(v, 1.2, 0.7, p) ** power

        return integrate.quad(integrand, low, high, epsabs=0, epsrel=1e-12, limit=500)[0]

    assert_relative(tw.limited_mean(2, 1.2, 0.7, p), area(tw.sf, 1, 0, 2))
    assert_relative(tw.stop_loss(2, 1.2, 0.7, p), area(tw.sf, 1, 2, np.inf))
    assert_relative(tw.crps(2, 1.2, 0.7, p), area(tw.cdf, 2, 0, 2) + area(tw.sf, 2, 2, np.inf))


@pytest.mark.parametrize("p", [1.0001, 1.003, 1.05, 1.5, 1.9])
@pytest.mark.parametrize("rate", [0.01, 1, 12])
def test_against_sums_over_the_number_of_jumps(p, rate):
    """From scipy. For gamma variables, E min(G, G') is a sum of two incomplete beta functions."""
    phi, counts, y = 1 / (rate * (2 - p)), np.arange(1, 80), 1.3 * max(1, 1 / rate)
    mass, shape = stats.poisson.pmf(counts, rate), counts * (2 - p) / (p - 1)
    scale = phi * (p - 1)
    below = shape * scale * special.gammainc(shape + 1, y / scale)
    limited = mass @ (below + y * special.gammaincc(shape, y / scale))
    least = 2 * scale * (mass * shape) @ special.betainc(shape[:, None] + 1, shape, 0.5) @ mass
    assert_relative(tw.limited_mean(y, 1, phi, p), limited)
    assert_relative(tw.crps(y, 1, phi, p), y - 2 * limited + least)


@pytest.mark.parametrize("q", [0.01, 0.5, 0.999, 1 - 1e-12, 1 - 2**-53])
def test_tail_means_of_the_named_distributions(q):
    tail = 1 - q
    assert_relative(tw.tail_mean(q, 9, 4, 0), 9 + 2 * stats.norm.pdf(stats.norm.isf(tail)) / tail)
    # Weighting a gamma density by its argument raises its shape by one.
    assert_relative(
        tw.tail_mean(q, 3, 0.4, 2), 3 * stats.gamma.sf(stats.gamma.isf(tail, 2.5), 3.5) / tail
    )
    # The mean of a count's top quantiles is a sum of its tail probabilities, each at most 1 - q.
    counts = np.minimum(stats.poisson.sf(np.arange(200), 6), tail).sum() / tail
    assert_relative(tw.tail_mean(q, 3, 0.5, 1), 0.5 * counts)


@pytest.mark.parametrize("rate", [1e4, 1e8, 1e13, 1e15, 1e18])
@each(["limited_mean", "stop_loss", "crps"])
def test_the_next_power_above_1_is_poisson(name, rate):
    y = np.floor(rate + np.array([-3, -0.2, 0.4, 20]) * np.sqrt(rate)) + 0.5
    assert_relative(call(name, y, rate, 1, np.nextafter(1, 2)), call(name, y, rate, 1, 1))


@pytest.mark.parametrize("p", POWERS[1:])
def test_amounts_up_to_zero(p):
    y = np.array([-2.5, 0])
    assert tw.limited_mean(y, 3, 1, p).tolist() == [-2.5, 0]
    assert tw.stop_loss(y, 3, 1, p).tolist() == [5.5, 3]
    assert_relative(tw.crps(-2.5, 3, 1, p), 2.5 + tw.crps(0, 3, 1, p))


@each_power
def test_infinite_amounts(p):
    y = np.array([-np.inf, np.inf])
    assert tw.limited_mean(y, 3, 1, p).tolist() == [-np.inf, 3]
    assert tw.stop_loss(y, 3, 1, p).tolist() == [np.inf, 0]
    assert tw.crps(y, 3, 1, p).tolist() == [np.inf, np.inf]


@each_power
def test_tail_means_at_the_ends(p):
    assert tw.tail_mean([0, 1], 3, 1, p).tolist() == [3, np.inf]


@pytest.mark.parametrize("p", [1, 1.5, 1.9])
def test_tail_means_inside_the_atom(p):
    q = tw.cdf(0, 3, 20, p) * np.array([1e-9, 0.5, 1])
    assert_relative(tw.tail_mean(q, 3, 20, p), 3 / (1 - q))


@pytest.mark.parametrize("p", [1, 1.5])
def test_zero_mean(p):
    y = [-2, 0, 3]
    assert tw.limited_mean(y, 0, 1, p).tolist() == [-2, 0, 0]
    assert tw.stop_loss(y, 0, 1, p).tolist() == [2, 0, 0]
    assert tw.crps(y, 0, 1, p).tolist() == [2, 0, 3]
    assert tw.tail_mean([0, 0.5, 1], 0, 1, p).tolist() == [0, 0, 0]


@each(RISKS)
@pytest.mark.parametrize("rows", [3, ROWS_FOR_A_TABLE])
@pytest.mark.parametrize(
    ("argument", "value"), [("mu", -2.5), ("mu", np.inf), ("phi", 0.0), ("p", 0.75), ("p", 1000.5)]
)
def test_impossible_parameter(name, rows, argument, value):
    arguments = {"mu": 1.0, "phi": 1.0, "p": 1.5}
    arguments[argument] = np.r_[np.full(rows, arguments[argument]), value]
    with pytest.raises(ValueError, match=f"^{argument} is {value} at index {rows}"):
        call(name, 0.5, **arguments)


@pytest.mark.parametrize("q", [-0.25, 1.25, np.inf])
def test_probability_outside_the_unit_interval(q):
    with pytest.raises(ValueError, match=f"^q is {q} at index 1"):
        tw.tail_mean([0.5, q], 1, 1, 1.5)


@pytest.mark.parametrize(("name", "argument"), FIRST_ARGUMENT.items())
def test_messages_name_the_first_argument(name, argument):
    with pytest.raises(TypeError, match=f"^{argument} must hold real numbers"):
        call(name, ["a"], 1, 1, 1.5)
    with pytest.raises(ValueError, match=f"'{argument}': \\(3,\\)"):
        call(name, [0.1, 0.2, 0.3], [1, 2], 1, 1.5)


@each(RISKS)
@pytest.mark.parametrize("p", [1.4, 2.5])
def test_the_same_bits_for_any_threads_and_earlier_calls(name, p):
    y, mu, phi = ordinary(20_000)
    y = 0.9 if name == "tail_mean" else y
    before = tw.get_num_threads()
    try:
        results = []
        for threads in (1, 2, 5):
            tw.set_num_threads(threads)
            results.append(call(name, y, mu, phi, p))
            call(name, 0.3, mu[:1000], phi[:1000], p)
    finally:
        tw.set_num_threads(before)
    assert all(np.array_equal(result, results[0]) for result in results)


@each(RISKS)
def test_dask(name):
    y, mu, phi = ordinary(100)
    lazy = call(name, da.from_array(y, chunks=30), da.from_array(mu, chunks=30), phi, 1.5)
    assert isinstance(lazy, da.Array)
    assert_relative(lazy.compute(), call(name, y, mu, phi, 1.5))


@pytest.mark.parametrize("p", 2 + np.geomspace(4e-16, 1e-12, 9))
@pytest.mark.parametrize("phi", [1e32, 1e45])
@pytest.mark.usefixtures("instruction_set")
def test_a_limited_mean_just_above_the_gamma(p, phi):
    """With so small a shape a, the gamma's is y a E1(x) + 1 - exp(-x), at x = y a and mean 1."""
    x = np.geomspace(1e-20, 1e-2, 60)
    expected = x * special.exp1(x) - np.expm1(-x)
    np.testing.assert_allclose(tw.limited_mean(x * phi, 1, phi, p), expected, rtol=1e-10)


def test_a_subnormal_score_is_not_negative():
    assert tw.crps(5e-324, 5e-324, 5e-324, 1.0010858701023317) >= 0
