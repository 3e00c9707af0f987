"""The profiles of many responses that share one design."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytweedie.data.chunk import Floats
from cytweedie.design import callers_variables
from cytweedie.display import Table
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Method
from cytweedie.errors import ConvergenceError, NotEstimableError, check_choice, warn
from cytweedie.profile.estimate import FEW_POSITIVE_ROWS, Options, build_profile, estimate, settle
from cytweedie.profile.responses import Response, Responses
from cytweedie.profile.search import Region
from cytweedie.profile.shared import Members, SharedPower
from cytweedie.progress import Setting
from cytweedie.results.build import COVARIANCES
from cytweedie.results.covariance import normal_score
from cytweedie.results.fit import Fit
from cytweedie.results.score_tests import score_test
from cytweedie.results.tables import NO_TEST, table_of_tests
from cytweedie.solver.sums import link_exponent

OK = "ok"
DOUBTS = (
    "at_boundary",
    "cut_off",
    "flat",
    "many_peaked",
    "several_maxima",
    "artefact",
    "irregular",
)


class Figures(NamedTuple):
    """What is kept of one response."""

    status: str
    checksum: int
    p: float = math.nan
    se: float = math.nan
    phi: float = math.nan
    loglik: float = math.nan
    interval: Sequence[float] = (math.nan, math.nan)
    coef: Floats | float = math.nan
    coef_se: Floats | float = math.nan
    corrections: tuple[str, ...] = ()


def _obstacle(response: Response) -> str | None:
    """What is plain from the values alone."""
    chunk = response.chunk
    for role in response.vectors:
        values = getattr(chunk, role)
        if not np.isfinite(values).all():
            return f"missing {role}"
        if role != "offset" and (values < 0).any():
            return f"negative {role}"
    if (n_positive := np.count_nonzero(chunk.y)) < 2:
        return "one positive value" if n_positive else "all zero"
    return "constant" if chunk.y.min() == chunk.y.max() else None


def _attempt(response: Response, figures: Callable[..., Figures], *args: Any) -> Figures:
    """No response's failure stops the rest."""
    try:
        status = _obstacle(response)
        if status is None:
            return figures(response, *args)
    except NotEstimableError:
        status = "not estimable"
    except ConvergenceError:
        status = "not converged"
    except ValueError as error:
        status = f"refused: {error}"
    return Figures(status, response.checksum())


def _of_fit(response: Response, fit: Fit, doubts: list[str], **figures: Any) -> Figures:
    others = {
        "a level of zeros": fit.all_zero,
        "aliased": fit.aliased,
        "few positive values": np.count_nonzero(response.chunk.y)
        < FEW_POSITIVE_ROWS * fit.df_model,
    }
    status = ", ".join(doubts + [doubt for doubt, applies in others.items() if applies]) or OK
    of_fit = {name: getattr(fit, name) for name in ("p", "phi", "loglik", "coef", "coef_se")}
    return Figures(status, response.checksum(), corrections=fit.corrections, **of_fit, **figures)


def _own_power(response: Response, options: Options, cov: str) -> Figures:
    found = estimate(response.model().estimable(1.5), options)
    profile = build_profile(found, options, cov=cov)
    assert profile.fit is not None
    doubts = [name.replace("_", " ") for name in DOUBTS if getattr(profile, name)]
    if found.doubts:
        doubts.append("thin random levels")
    if profile.saddlepoint is not None and profile.saddlepoint.rejected:
        doubts.append("saddlepoint rejected")
    return _of_fit(response, profile.fit, doubts, se=profile.se, interval=tuple(profile.interval()))


def _at_power(response: Response, members: Members, p: float, cov: str, misfit: bool) -> Figures:
    return _of_fit(response, members.fit(response, p, cov, misfit), [])


def _with_shared_power(
    responses: Responses, options: Options, cov: str, progress: Setting
) -> tuple[SharedPower, list[Figures]]:
    # A trial fit finds the responses that cannot take part.
    on_trial = (Members((), options, Recording()), 1.5, cov, False)
    found = responses.map(_attempt, _at_power, *on_trial, progress=progress)
    members = Members.of(responses, [not math.isnan(x.p) for x in found], options)
    shared = SharedPower(responses, members, progress)
    at = (members, shared.point.p, cov, shared.sandwich is not None)
    of_all: Any = {"se": shared.se, "interval": shared.interval(0.95)}
    for k, figures in enumerate(responses.map(_attempt, _at_power, *at, progress=progress)):
        if members.included[k]:
            found[k] = figures if math.isnan(figures.p) else figures._replace(**of_all)
    return shared, found


def _again(
    response: Response,
    checksums: Sequence[int],
    powers: Floats,
    question: Callable[..., Any],
    *args: Any,
) -> Any:
    """A further question about a response that has an estimate."""
    if response.checksum() != checksums[response.number]:
        raise ValueError(f"response {response.number} has changed since it was profiled")
    p = float(powers[response.number])
    try:
        return (math.nan, math.nan) if math.isnan(p) else question(response, p, *args)
    except (NotEstimableError, ConvergenceError):
        return math.nan, math.nan


def _interval(response: Response, p: float, options: Options, level: float) -> tuple[float, ...]:
    found = estimate(response.model().estimable(1.5), options)
    return tuple(build_profile(found, options).interval(level))


def _nothing(response: Response, p: float) -> tuple[float, float]:
    return p, p


def _score_test(response: Response, p: float, term: str) -> tuple[float, float]:
    return score_test(response.model(), term, p, settle)


@dataclass(frozen=True, eq=False, repr=False)
class Profiles:
    """One entry for each response. Those that cannot be estimated have NaN.

    Tests, and intervals at other levels than 95%, read Y again, and refuse if it has changed.

    Attributes
    ----------
    p, se, phi, loglik : ndarray
        As in `Profile`.
    coef, coef_se : ndarray
        With a row for each of `responses`, and a column for each of `names`.
    status : ndarray of str
        "ok", or why there is no estimate, or the doubts about it.
    corrections : list of tuple
        As in `Profile`.
    """

    responses: list[Any]
    names: list[str]
    p: Floats
    se: Floats
    phi: Floats
    loglik: Floats
    coef: Floats
    coef_se: Floats
    status: NDArray[np.object_]
    corrections: list[tuple[str, ...]]
    _interval_95: Floats
    _checksums: list[int]
    _responses: Responses
    _options: Options
    _shared: SharedPower | None

    def __len__(self) -> int:
        return len(self.responses)

    def _ask(self, progress: Setting, *question: Any) -> Floats:
        answers = self._responses.map(_again, self._checksums, self.p, *question, progress=progress)
        return np.array(answers).T

    def interval(self, level: float = 0.95, *, progress: Setting = "auto") -> tuple[Floats, Floats]:
        """The default likelihood-ratio intervals for p, as (low, high)."""
        normal_score(level)  # refuses a bad level before any work
        if level == 0.95:
            low, high = self._interval_95.copy()
        elif self._shared is None:
            low, high = self._ask(progress, _interval, self._options, level)
        else:
            self._ask(False, _nothing)  # which checks that Y is unchanged
            low, high = np.add.outer(self._shared.interval(level), 0 * self.p)
        return low, high

    def test(self, term: str, *, progress: Setting = "auto") -> Table:
        """Score tests of one term, as in `GLM.term_tests`, each at its response's p.

        `q_value` is Benjamini and Hochberg's false discovery rate, among the responses that have
        a test.
        """
        from scipy.stats import false_discovery_control

        design = self._responses.shared.model.design
        check_choice("term", term, design.testable_terms)
        if any(term == penalised.term for penalised in design.penalties):
            raise ValueError(f"{term} has {NO_TEST}")
        df, statistic = self._ask(progress, _score_test, term)
        tests = table_of_tests(self.responses, np.nan_to_num(df).astype(int), statistic)
        is_tested, q = ~np.isnan(statistic), np.full(len(self), np.nan)
        q[is_tested] = false_discovery_control(tests["p_value"][is_tested])
        return Table(response=tests.pop("term"), **tests, q_value=q)

    def table(self) -> Table:
        """Everything but the coefficients."""
        low, high = self.interval()
        figures = {"p": self.p, "se": self.se, "low": low, "high": high, "phi": self.phi}
        corrections = [", ".join(applied) for applied in self.corrections]
        return Table(
            response=self.responses,
            **figures,
            loglik=self.loglik,
            corrections=corrections,
            status=self.status,
        )

    def to_pandas(self) -> Any:
        """`table` with each coefficient and its error, indexed by the responses."""
        table = self.table()
        for name, coef, se in zip(self.names, self.coef.T, self.coef_se.T, strict=True):
            table.update({f"coef[{name}]": coef, f"se[{name}]": se})
        return table.to_pandas()

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def profile_many(
    X: Any,
    Y: Any,
    *,
    data: Any = None,
    weights: Any = None,
    offset: Any = None,
    shared_p: bool = False,
    link: str | float = "log",
    method: Method = "exact",
    bounds: Sequence[float] | None = None,
    resolution: float | str = "auto",
    adjust: Setting = "auto",
    cov: str = "pearson",
    progress: Setting = "auto",
) -> Profiles:
    """Profile each column of Y on one design, as `GLM(X, y).profile()` would.

    Parameters
    ----------
    X : array, table, or a formula such as "~ group + age"
        The covariates, which are encoded once. A formula takes them from `data`.
    Y : array, sparse matrix, table, or Dask array
        A column for each response. Dask's chunks of columns run in parallel.
    weights, offset : array_like or column name, optional
        One vector for all responses, or a matrix or table of Y's shape.
    shared_p : bool
        Whether to estimate one p for all, with coefficients and a phi for each.
    link, method, bounds, resolution, adjust, cov, progress
        As in `GLM` and `GLM.profile`.

    Examples
    --------
    >>> import numpy as np, cytweedie as tw
    >>> x = np.linspace(0, 1, 5000)
    >>> Y = tw.rvs(np.exp(x)[:, None], 2, [1.3, 1.7], rng=0)
    >>> tw.profile_many(x, Y).p.round(1)
    array([1.3, 1.7])
    """
    options = Options(method, bounds, None, resolution, adjust)
    check_choice("cov", cov, COVARIANCES)
    Region.of(bounds, None, has_zeros=False)  # bad bounds are no one response's failure
    vectors = {"weights": weights, "offset": offset}
    responses = Responses(X, Y, data, vectors, link_exponent(link), callers_variables())
    shared = None
    if not shared_p:
        found = responses.map(_attempt, _own_power, options, cov, progress=progress)
    elif responses.shared.model.design.penalties:
        raise ValueError("shared_p=True cannot be combined with s(), te() or re()")
    else:
        shared, found = _with_shared_power(responses, options, cov, progress)

    names = list(responses.shared.model.design.names)
    columns: Any = Figures._make(zip(*found, strict=True))
    coef, coef_se = (
        np.array([np.broadcast_to(x, len(names)) for x in column])
        for column in (columns.coef, columns.coef_se)
    )
    counts = Counter(status for status in columns.status if status != OK)
    listed = "; ".join(f"{status} ({n:,})" for status, n in counts.most_common(8))
    doubts = [f"{counts.total():,} of {len(found):,} responses have a status: {listed}."]
    if doubts := doubts * bool(counts) + ([] if shared is None else shared.doubts()):
        warn([" ".join(doubts)])
    return Profiles(
        responses=responses.names,
        names=names,
        **{name: np.array(getattr(columns, name)) for name in ("p", "se", "phi", "loglik")},
        coef=coef,
        coef_se=coef_se,
        status=np.array(columns.status, object),
        corrections=list(columns.corrections),
        _interval_95=np.array(columns.interval).T,
        _checksums=list(columns.checksum),
        _responses=responses,
        _options=options,
        _shared=shared,
    )
