"""A fit's tables and its summary."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, special

from cytweedie.display import Summary, Table

if TYPE_CHECKING:
    from cytweedie.results.fit import Fit

COVARIANCES = {
    "pearson": "from Pearson's phi",
    "ml": "from the maximum-likelihood phi",
    "robust": "sandwich",
}
CORRECTIONS = {
    "adjustment": "phi is from the likelihood adjusted for the number of coefficients.",
    "misfit": "The data are only roughly Tweedie, so comparisons of AIC and forecasts of the "
    "tails are unsafe.",
}


def _base_levels(fit: Fit) -> dict[int, str]:
    """Each category's single uncoded level, by the position of the coefficient that follows it."""
    design, layout = fit._coefficients.design, fit._coefficients.linear.layout
    position = np.full(layout.n_raw, -1)
    position[design.raw_index] = np.arange(len(design.names))
    bases = {}
    for k, category in enumerate(design.categories):
        positions = position[layout.cells(k)]
        if np.count_nonzero(positions < 0) == 1 and len(positions) > 1:
            base = int(positions.argmin())
            if base not in fit._coefficients.unseen.get(k, ()):
                bases[int(positions[positions >= 0].min())] = category.labels[base]
    return bases


def coefficient_table(fit: Fit, z: float) -> Table:
    names, coef, se = np.array(fit.names, object), fit.coef, fit.coef_se
    if fit.link == "log":
        bases = _base_levels(fit)
        values = [-np.inf if label in fit.all_zero else 0.0 for label in bases.values()]
        names = np.insert(names, list(bases), [f"{label} (base)" for label in bases.values()])
        coef, se = np.insert(coef, list(bases), values), np.insert(se, list(bases), np.nan)
    low, high = coef - z * se, coef + z * se
    table = Table(name=names.tolist(), coef=coef, se=se, z=coef / se)
    table.update(p_value=2 * special.ndtr(-np.abs(coef / se)), low=low, high=high)
    if fit.link == "log":
        with np.errstate(over="ignore"):
            table.update(
                relativity=np.exp(coef), relativity_low=np.exp(low), relativity_high=np.exp(high)
            )
    return table


def term_tests(fit: Fit) -> Table:
    terms = dict(fit._coefficients.design.terms)
    terms.pop("Intercept", None)
    estimated, se = set(fit._coefficients.positions.tolist()), fit.coef_se
    degrees, statistics = [], []
    for positions in terms.values():
        kept = [position for position in positions if position in estimated]
        z = fit.coef[kept] / se[kept]
        correlation = fit.cov[np.ix_(kept, kept)] / np.outer(se[kept], se[kept])
        # A sandwich is singular where a level has one row, and then there is no test.
        factor, failed = linalg.lapack.dpotrf(correlation, lower=True) if kept else (None, True)
        degrees.append(len(kept))
        statistics.append(
            np.nan if failed else np.square(linalg.solve_triangular(factor, z, lower=True)).sum()
        )
    df, statistic = np.array(degrees, int), np.array(statistics, float)
    return Table(
        term=list(terms), df=df, statistic=statistic, p_value=special.chdtrc(df, statistic)
    )


def describe_rows(n_rows: float, n_left_out: int) -> str:
    left_out = f" ({n_left_out:,} of zero weight or frequency left out)" if n_left_out else ""
    return f"{n_rows:,.10g}{left_out}"


def brief_table(fit: Fit) -> Table:
    table = coefficient_table(fit, float(special.ndtri(0.975)))
    return Table({name: table[name] for name in table if not name.startswith("relativity_")})


def summary(fit: Fit) -> Summary:
    design = fit._coefficients.design
    likelihood = f"of values rounded to {fit.resolution:g}" if fit.resolution else fit.method
    facts = {
        "rows": describe_rows(fit.n_rows, fit.n_left_out),
        "link": fit.link,
        "p": f"{fit.p:.6f} (estimated)" if fit.p_estimated else f"{fit.p:g} (given)",
        "phi": f"{fit.phi:#.6g} (Pearson's: {fit.pearson_phi:#.6g})",
        "deviance": f"{fit.deviance:.10g} on {fit.df_resid:,.10g} degrees of freedom",
        "log-likelihood": f"{fit.loglik:.4f} ({likelihood})",
        "AIC, BIC": f"{fit.aic:.2f}, {fit.bic:.2f}",
        "standard errors": f"{COVARIANCES[fit.cov_type]}; 95% intervals",
    }
    if fit.ridge:
        facts["ridge"] = f"{fit.ridge:g}"
    title = f"Tweedie GLM: {design.formula or design.response}"
    notes = [CORRECTIONS[name] for name in fit.corrections if name in CORRECTIONS]
    return Summary.of(title, facts, brief_table(fit), fit._coefficients.notes() + notes)
