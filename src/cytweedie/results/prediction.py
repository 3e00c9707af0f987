"""What a fit says about some new rows in memory. `Fit` applies these to arrays or partitions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from cytweedie.data.chunk import Columns, Floats
from cytweedie.distribution import sampling, tails
from cytweedie.distribution.deviance import unit_deviance
from cytweedie.solver.identify import is_separated
from cytweedie.solver.sums import inverse_link, link_name

if TYPE_CHECKING:
    from cytweedie.results.fit import Fit

PRODUCTS_AT_ONCE = 1 << 20


class Predictor:
    def __init__(self, fit: Fit, X: Any, offset: Any, weights: Any = None) -> None:
        self.fit = fit
        self.X = X
        self.weights = weights
        self.coefficients = fit._coefficients
        self.linear = self.coefficients.linear
        self.columns, offset = self.coefficients.design.encode(X, offset)
        self._refuse_levels_without_rows()
        self.eta = self.linear.evaluate(self.columns, offset, self.coefficients.to_raw(fit._beta))

    def _refuse_levels_without_rows(self) -> None:
        design = self.coefficients.design
        for k, cells in self.coefficients.unseen.items():
            found = np.flatnonzero(np.isin(self.columns.codes[k], cells))
            if len(found):
                label = design.categories[k].labels[self.columns.codes[k][found[0]]]
                raise ValueError(
                    f"{label} was not seen in fitting, but is in {len(found)} new rows; "
                    f"the first is row {found[0]}"
                )

    def _mean_at(self, eta: Floats) -> Floats:
        mu = inverse_link(eta, self.linear.link)
        if self.coefficients.directions:
            mu = np.where(
                is_separated(self.columns, self.linear, self.coefficients.directions), 0, mu
            )
        return mu

    def _vector(self, value: Any, name: str) -> Floats:
        return self.coefficients.design.vector(self.X, value, name)

    def _over_weights(self, value: float) -> Floats | float:
        if self.weights is None:
            return value
        weights = self._vector(self.weights, "weights")
        if not (weights > 0).all():
            row = int((weights <= 0).argmax())
            raise ValueError(f"weights is {weights[row]} at row {row}: it must be positive here")
        return value / weights

    def _law(self) -> tuple[Floats, Floats | float, float]:
        return self.mean(), self._over_weights(self.fit.phi), self.fit.p

    def mean(self) -> Floats:
        mu = self._mean_at(self.eta)
        if self.linear.link != 0 and not (self.fit.p == 0 and self.linear.link == 1):
            invalid = np.flatnonzero(~(mu >= 0))
            if len(invalid):
                raise ValueError(
                    f"the {link_name(self.linear.link)} link gives no valid mean for "
                    f"{len(invalid)} new rows; the first is row {invalid[0]}"
                )
        return mu

    def interval(self, z: float) -> Floats:
        self.mean()
        margin = z * np.sqrt(self._variance(self.columns))
        ends = [self.eta - margin, self.eta + margin]
        if self.linear.link != 0 and not (self.fit.p == 0 and self.linear.link == 1):
            ends[0] = np.maximum(ends[0], 0)
        return np.sort(np.column_stack([self._mean_at(end) for end in ends]), axis=1)

    def _variance(self, columns: Columns) -> Floats:
        """x' cov x for each row."""
        raw, covariance = self.coefficients.raw, self.fit._covariance
        width = 1 + len(columns.dense) + len(columns.codes)
        if columns.sparse is not None:
            width += int(np.diff(columns.sparse.indptr).max(initial=0))
        # Picking out one entry of the covariance costs about 30 of a matrix product's operations.
        by_entry = 30 * width**2 < len(raw) ** 2
        step = PRODUCTS_AT_ONCE // (width**2 if by_entry else len(raw) + 1) + 1
        variance = np.empty(columns.n_rows)
        for start in range(0, columns.n_rows, step):
            x = self.linear.matrix(columns.take(slice(start, start + step)))[:, raw]
            if by_entry:
                filled = np.arange(width) < np.diff(x.indptr)[:, None]
                index, value = np.zeros(filled.shape, np.intp), np.zeros(filled.shape)
                index[filled], value[filled] = x.indices, x.data
                entries = covariance[index[:, :, None], index[:, None, :]]
                variance[start : start + step] = np.einsum("nij,ni,nj->n", entries, value, value)
            else:
                x = x.toarray()
                variance[start : start + step] = np.einsum("ni,ni->n", x @ covariance, x)
        return np.maximum(variance, 0)

    def _step(self) -> Floats | float:
        step = self.fit.resolution
        return self._over_weights(step) if self.fit.rounded_totals else step

    def _recorded(self, y: Floats) -> Floats:
        return np.rint(y / self._step()) * self._step() if self.fit.resolution else y

    def zero(self) -> Floats:
        mu, phi, p = self._law()
        return tails.cdf(self._step() / 2, mu, phi, p) if p else np.zeros(len(mu))

    def quantile(self, q: Any) -> Floats:
        return self._recorded(tails.ppf(np.asarray(q)[..., None], *self._law())).T

    def simulate(self, rng: np.random.Generator) -> Floats:
        return self._recorded(sampling.rvs(*self._law(), rng=rng))

    def _rounded_scores(self, y: Floats, rng: np.random.Generator) -> Floats:
        """Quantile residuals, drawn evenly across the probability of each recorded value."""
        ends = y + np.array([[-0.5], [0.5]]) * self._step()
        # A stream of its own, in case the same seed made the data.
        share = np.random.default_rng(rng.integers(1 << 63)).uniform(2.0**-60, 1, len(y))
        log_cdf, log_sf = (
            np.logaddexp(*(np.log([1 - share, share]) + tail(ends, *self._law())))
            for tail in (tails.logcdf, tails.logsf)
        )
        return np.sign(log_sf - log_cdf) * special.ndtri_exp(np.minimum(log_cdf, log_sf))

    def residuals(self, y: Any, kind: str, rng: np.random.Generator) -> Floats:
        y, mu, p = self._vector(y, "y"), self.mean(), self.fit.p
        if kind == "response":
            return y - mu
        if kind == "quantile" and self.fit.resolution:
            return self._rounded_scores(y, rng)
        if kind == "quantile":
            # The likelihood of counts is Poisson's, whatever Pearson's phi is.
            phi = 1.0 if p == 1 and np.isfinite(self.fit.loglik) else self.fit.phi
            return sampling.quantile_residuals(y, mu, self._over_weights(phi), p, rng=rng)
        weights = 1.0 if self.weights is None else self._vector(self.weights, "weights")
        if np.any(weights < 0):
            raise ValueError(f"weights is negative at row {np.argmax(weights < 0)}")
        if kind == "deviance":
            return np.sign(y - mu) * np.sqrt(weights * unit_deviance(y, mu, p))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(y == mu, 0, (y - mu) * np.sqrt(weights) / mu ** (p / 2))
