"""Check the definitions themselves: `python tests/reference/check.py`.

Each is compared with a second route to the same number, and with the tables in
../shared/reference when they are there. It fails at the first difference above rounding.
"""

from pathlib import Path

import definitions
import numpy as np
import stable
from flint import arb
from generate import HEADERS
from numerics import integrate

SHARED_TABLES = Path(__file__).resolve().parents[3] / "shared" / "reference"


def require_equal(what, first, second):
    np.testing.assert_allclose(np.float64(first), np.float64(second), rtol=1e-15, atol=1e-40)
    print("agrees:", what, flush=True)


def check_stable_series_against_integral():
    for y, alpha in [(0.3, 0.01), (0.05, 0.5), (40.0, 0.7), (0.96, 0.99)]:
        arguments = arb(y), arb(alpha), arb(1)
        series = stable.density_by_series(*arguments)
        integral = stable.density_by_integral(*arguments)
        require_equal(f"stable density at alpha = {alpha}", float(series), float(integral))


def check_tails_against_integrated_density():
    for case in [(2, 9, 1, 3, 1.4), (0.1, 4, 1, 0.7, 2.3), (1.5, 30, 2, 5, 6), (3, 5, 1, 1e6, 4)]:
        low, high, *parameters = map(arb, case)
        mass = integrate(
            lambda y, parameters=parameters: definitions.logpdf(y, *parameters)[0].exp(),
            low,
            high,
            tolerance=1e-20,
        )
        below, above = (definitions.tails(y, *parameters)[1].exp() for y in (low, high))
        require_equal(f"tails at p = {case[-1]}", float(mass), float(below - above))


def check_shared_tables():
    for path in sorted(SHARED_TABLES.glob("*.csv")):
        quantity = path.stem.partition("_")[0]
        inputs = HEADERS[quantity].split(",").index("p") + 1
        rows = np.loadtxt(path, delimiter=",", skiprows=1)
        values = [definitions.evaluate(getattr(definitions, quantity), r[:inputs]) for r in rows]
        require_equal(path.name, values, rows[:, inputs:])


if __name__ == "__main__":
    check_stable_series_against_integral()
    check_tails_against_integrated_density()
    check_shared_tables()
