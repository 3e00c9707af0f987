"""A profile in words: its warnings and its summary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cytweedie.display import Summary
from cytweedie.results import tables
from cytweedie.solver.restarts import SEVERAL_MAXIMA

if TYPE_CHECKING:
    from cytweedie.profile.result import Profile


def warnings(profile: Profile) -> Iterator[str]:
    interval = profile._interval_95
    if profile.fit is not None:
        yield from profile.fit._coefficients.notes()
    if profile.artefact:
        yield (
            "The maximum is an artefact of counts or rounding: the density's spikes have locked "
            f"onto the recording step {profile.artefact:g}. Use resolution='auto'."
        )
    if profile.at_boundary:
        side = "lower" if profile.p == profile.bounds[0] else "upper"
        yield (
            f"The maximum is on the {side} bound, p = {profile.p:g}, so the best power may lie "
            "beyond it, and there is no standard error."
        )
    elif profile.cut_off:
        ends = [interval.low] * interval.low_cut_off + [interval.high] * interval.high_cut_off
        for end in ends:
            cause = "the bound" if end in profile.bounds else "fits that failed beyond"
            yield f"The 95% interval is cut off by {cause} p = {end:.4g}."
    if profile.several_maxima:
        yield SEVERAL_MAXIMA
    if profile.flat:
        yield "The profile is flat: these data say little about p."
    if profile.many_peaked:
        peaks = ", ".join(f"{p:.4f}" for p in sorted(profile.peaks))
        pieces = " and ".join(f"{low:.4f} to {high:.4f}" for low, high in interval.other_pieces)
        also = f" The 95% likelihood-ratio set also has {pieces}." if pieces else ""
        yield f"The profile has several peaks, at p = {peaks}.{also if profile.inference else ''}"
    if profile.saddlepoint is not None and profile.saddlepoint.rejected:
        yield (
            f"The exact likelihood rejects this saddlepoint estimate, p = {profile.p:.4f}; its "
            f"own maximum is at p = {profile.saddlepoint.exact_p:.4f}. Use method='exact'."
        )


def _remarks(profile: Profile) -> Iterator[str]:
    if profile.resolution:
        what = "totals (y times its weight)" if profile.rounded_totals else "values"
        yield (
            f"The likelihood is that of {what} rounded to a resolution of "
            f"{profile.resolution:g}, not the density."
        )
    if profile.means_fixed:
        yield "The means were held fixed, so errors and intervals are conditional on them."
    if not profile.inference:
        yield "The means are out-of-sample predictions, so there is no likelihood-ratio interval."
    failed = profile.curve.p[~profile.curve.converged]
    if len(failed):
        yield f"Fits did not converge at p = {', '.join(f'{p:.4g}' for p in failed)}."


def summary(profile: Profile) -> Summary:
    facts = {
        "rows": tables.describe_rows(profile.n_rows, profile.n_left_out),
        "likelihood": profile.method + (", of rounded values" if profile.resolution else ""),
        "p": f"{profile.p:.6f}",
    }
    if profile.inference:
        errors = f"{profile.se:.6f} (robust: {profile.robust_se:.6f})"
        facts["standard error"] = "none" if profile.at_boundary else errors
        facts["95% interval"] = "{:.6f} to {:.6f}".format(*profile.interval())
    facts["phi"] = f"{profile.phi:#.6g}"
    facts["log-likelihood"] = f"{profile.loglik:.4f}"
    if profile.saddlepoint is not None:
        facts["saddlepoint error"] = f"{profile.saddlepoint.loglik_error:.4f} in log-likelihood"
        facts["mean skewness"] = f"{profile.saddlepoint.skewness:.3g}"
    facts["work"] = f"{len(profile.curve.p)} fits, {profile.passes} passes over the rows"
    title, table = "Tweedie profile likelihood", None
    if profile.fit is not None:
        design = profile.fit._coefficients.design
        title, table = (
            f"{title}: {design.formula or design.response}",
            tables.brief_table(profile.fit),
        )
    return Summary.of(title, facts, table, [*profile.warnings, *_remarks(profile)])
