"""Write expansion_polynomials.pxi. Needs python-flint; run it from anywhere.

At y = mu the deviance is zero, so exp C is the Edgeworth series at the mean: the normal
expectation of exp(sum over r >= 3 of k_r x^(r/2 - 1) (i z)^r / r!), with the Tweedie cumulants
k_3 = p and k_(r+1) = k_r (p + (r - 2)(p - 1)). All arithmetic is exact.
"""

from math import factorial, prod
from pathlib import Path

from flint import fmpq, fmpq_mat, fmpq_poly

TERMS = 12


def correction_coefficients(p: int) -> list[fmpq]:
    """The coefficients of x^0 ... x^TERMS in C."""
    exponent, cumulant = [fmpq_poly()], p
    for r in range(3, 2 * TERMS + 3):
        exponent.append(fmpq_poly([0] * r + [fmpq(cumulant, factorial(r))]))
        cumulant *= p + (r - 2) * (p - 1)
    # Powers of sqrt(x), each a polynomial in i z.
    series = [fmpq_poly([1])]
    for n in range(1, 2 * TERMS + 1):
        terms = (k * exponent[k] * series[n - k] for k in range(1, n + 1))
        series.append(sum(terms, fmpq_poly()) / n)
    means = [
        sum(c * (-1) ** k * prod(range(1, 2 * k, 2)) for k, c in enumerate(term.coeffs()[::2]))
        for term in series[::2]
    ]
    logs = [fmpq(0)]
    for n in range(1, TERMS + 1):
        logs.append(means[n] - sum((k * logs[k] * means[n - k] for k in range(1, n)), fmpq()) / n)
    return logs


def polynomials_in_v() -> list[list[fmpq]]:
    """Coefficient n has degree n in v = (p - 1)(p - 2), so n + 1 powers determine it."""
    values = {(p - 1) * (p - 2): correction_coefficients(p) for p in range(2, TERMS + 3)}
    rows = []
    for n in range(1, TERMS + 1):
        points = list(values)[: n + 1]
        powers = fmpq_mat([[v**k for k in range(n + 1)] for v in points])
        rows.append(powers.solve(fmpq_mat([[values[v][n]] for v in points])).entries())
    return rows


if __name__ == "__main__":
    numbers = [repr(int(c.p) / int(c.q)) for row in polynomials_in_v() for c in row]
    lines = [f"    {', '.join(numbers[k : k + 3])}," for k in range(0, len(numbers), 3)]
    Path(__file__).with_name("expansion_polynomials.pxi").write_text(
        "# Written by generate_expansion.py: for n = 1, 2, ..., the coefficients of v^0 ... v^n.\n"
        f"cdef double[{len(numbers)}] EXPANSION_POLYNOMIALS = [\n" + "\n".join(lines) + "\n]\n"
    )
