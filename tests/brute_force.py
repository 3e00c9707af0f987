"""A slow, plain profile likelihood on a dense design. It shares only `logpdf` with the package."""

import numpy as np

import cytweedie as tw

DROP_95 = 1.920729410347062  # scipy.stats.chi2.ppf(0.95, 1) / 2


class BruteForce:
    """For the log link and p > 1."""

    def __init__(self, X, y, weights=1.0, frequencies=1.0, offset=0.0):
        self.y, self.weights, self.frequencies, self.offset = np.broadcast_arrays(
            y, weights, frequencies, offset
        )
        self.mass = self.weights * self.frequencies
        u, singular, _ = np.linalg.svd(X / np.linalg.norm(X, axis=0), full_matrices=False)
        self.X = u[:, singular > 1e-12]

    def means(self, p):
        """Newton's method on the quasi-likelihood, halving steps."""
        X, y, mass = self.X, self.y, self.mass

        def loss(eta):
            second = eta if p == 2 else np.expm1((2 - p) * eta) / (2 - p)
            return mass @ (second - y * np.expm1((1 - p) * eta * (y > 0)) / (1 - p))

        eta = self.offset + np.log(mass @ y / (mass @ np.exp(self.offset))) * (X @ X.sum(axis=0))
        with np.errstate(all="ignore"):
            for _ in range(300):
                a, b = mass * y * np.exp((1 - p) * eta * (y > 0)), mass * np.exp((2 - p) * eta)
                root = np.sqrt(np.maximum((p - 1) * a + (2 - p) * b, 0.1 * b * (p > 2)) + 1e-300)
                step = X @ np.linalg.lstsq(X * root[:, None], (a - b) / root, rcond=None)[0]
                if np.abs(step).max() < 1e-6:
                    return np.exp(eta + step)
                before, size = loss(eta), min(1, 20 / np.abs(step).max())
                while not loss(eta + size * step) <= before + 1e-13 * abs(before) and size > 1e-9:
                    size /= 2
                eta = eta + size * step
        return np.exp(eta)

    def best_phi(self, mu, p):
        """Scan log phi finely enough to see every mode, and zoom in on the best three."""
        y, weights, counts, zero = self.y, self.weights, self.frequencies, self.y == 0
        rate = self.mass[zero] @ mu[zero] ** (2 - p) / (2 - p) if zero.any() else 0.0

        def loglik(s):
            phi = np.exp(s)
            rows = tw.logpdf(y[~zero], mu[~zero], phi[..., None] / weights[~zero], p)
            return rows @ counts[~zero] - rate / phi

        centre = np.log(self.mass @ tw.unit_deviance(y, mu, p) / counts[~zero].sum())
        step = min((p - 1) / 2, 0.5)
        s = centre + np.arange(np.log(min(p - 1, 1)) - 2, 3, step)
        values = loglik(s)
        peaks = np.flatnonzero(np.diff(np.sign(np.diff(np.r_[-np.inf, values, -np.inf]))) < 0)
        s = s[peaks[np.argsort(values[peaks])[-3:]]]
        for _ in range(6):
            trials = s[:, None] + step * np.linspace(-1, 1, 11)
            values = loglik(trials)
            s, step = trials[np.arange(len(s)), values.argmax(axis=1)], step / 5
        return values.max(), np.exp(s[values.max(axis=1).argmax()])

    def loglik(self, p):
        return self.best_phi(self.means(p), p)[0]
