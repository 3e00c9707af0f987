"""How often the 95% interval holds the true p. Usage: python coverage.py [REPLICATES]"""

import itertools
import sys
import warnings

import numpy as np
from scipy import optimize

import cytweedie as tw

POWERS = (1.2, 1.5, 1.8)
ZERO_SHARES = (0.1, 0.5, 0.9)
SIZES = (100, 500, 2500)


def coverage(p: float, zero_share: float, n: int, replicates: int) -> str:
    """The share of intervals that cover p and, in brackets, the share of profiles that warned."""
    rng = np.random.default_rng([round(100 * p), round(100 * zero_share), n])
    X = rng.normal(size=(n, 2))
    mu = np.exp(X @ [0.5, -0.3])
    phi = optimize.brentq(lambda phi: tw.cdf(0, mu, phi, p).mean() - zero_share, 1e-3, 1e4)
    covered = warned = 0
    for _ in range(replicates):
        try:
            profile = tw.GLM(X, tw.rvs(mu, phi, p, rng=rng)).profile()
        except (ValueError, tw.ConvergenceError):  # too few positive rows: it counts as a miss
            warned += 1
            continue
        low, high = profile.interval()
        covered += low <= p <= high
        warned += bool(profile.warnings)
    return f"{covered / replicates:.1%} ({warned / replicates:.0%})"


replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
warnings.simplefilter("ignore", tw.TweedieWarning)
print("| p | zeros | " + " | ".join(f"{n:,} rows" for n in SIZES) + " |")
print("|---" * (2 + len(SIZES)) + "|")
for p, zero_share in itertools.product(POWERS, ZERO_SHARES):
    cells = [coverage(p, zero_share, n, replicates) for n in SIZES]
    print(f"| {p} | {zero_share:.0%} | " + " | ".join(cells) + " |", flush=True)
print(f"\n{replicates:,} replicates a cell. In brackets: the share that warned or raised.")
