"""Write remainders.pxi: what is left of exp and log after their first terms.

Each is a long Taylor series, shortened by Chebyshev economisation on the range that its caller
reduces to (Lanczos, 1956, Applied Analysis). All arithmetic is exact.
"""

from fractions import Fraction
from math import factorial
from pathlib import Path

TAYLOR_TERMS = 24


def economised(taylor: list[Fraction], low: Fraction, high: Fraction, terms: int) -> list[float]:
    """Cancel the highest powers, each with a multiple of the range's Chebyshev polynomial."""
    variable = [-(high + low) / (high - low), 2 / (high - low)]
    zero = Fraction(0)
    rows = [[Fraction(1)], variable]
    while len(rows) < len(taylor):
        before, last = [*rows[-2], zero, zero], rows[-1]
        triples = zip([*last, zero], [zero, *last], before, strict=True)
        rows.append([2 * (variable[0] * a + variable[1] * b) - c for a, b, c in triples])
    while len(taylor) > terms:
        row = rows[len(taylor) - 1]
        taylor = [c - taylor[-1] / row[-1] * r for c, r in zip(taylor, row, strict=True)][:-1]
    return [float(c) for c in taylor]


def constants(name: str, comment: str, values: list[float]) -> str:
    lines = [f"cdef const double {name}_{k} = {value!r}\n" for k, value in enumerate(values)]
    return f"\n# {comment}\n{''.join(lines)}"


if __name__ == "__main__":
    exp = [Fraction(1, factorial(k + 2)) for k in range(TAYLOR_TERMS)]
    atanh = [Fraction(1, 2 * k + 3) for k in range(TAYLOR_TERMS)]
    Path(__file__).with_name("remainders.pxi").write_text(
        "# Written by generate_remainders.py. Both polynomials err by about 1e-16.\n"
        + constants(
            "EXP",
            "(exp(r) - 1 - r) / r^2 in powers of r, for |r| <= log(2) / 2.",
            economised(exp, Fraction("-0.3466"), Fraction("0.3466"), 10),
        )
        + constants(
            "ATANH",
            "(atanh(s) - s) / s^3 in powers of s^2, for |s| <= 3 - sqrt(8).",
            economised(atanh, Fraction(0), Fraction("0.02944"), 7),
        )
    )
