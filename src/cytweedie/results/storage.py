"""The saved form of a fit: strict, versioned JSON, in the schema of docs/saved-fits.md.

Nothing in a file is taken on trust. Each number, index and shape is checked as it is read.
"""

from __future__ import annotations

import json
import math
import mmap
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cytweedie._kernels.broadcast import METHODS
from cytweedie.data.chunk import Floats
from cytweedie.design import Design, design_from_json, design_to_json, unlisted_expressions
from cytweedie.design import saved_values as values
from cytweedie.distribution.recording import Recording
from cytweedie.errors import warn
from cytweedie.results import version_1
from cytweedie.results.covariance import Covariance, Shortfall
from cytweedie.results.tables import TermEstimate
from cytweedie.results.zero_means import ZeroGroups
from cytweedie.solver.arrowhead import ArrowheadMatrix
from cytweedie.solver.coefficients import CoefficientMap
from cytweedie.solver.identify import NullProbe, Separation
from cytweedie.solver.sums import GramLayout, LinearPredictor

FORMAT = "cytweedie.fit"
VERSION = 2
# Twice the dense covariance of the most coefficients: 50 million numbers of some 20 characters.
MAX_BYTES = 2 * 10**9

Check = Callable[[Any], Any]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0


def _is_not_negative(value: Any) -> bool:
    return _is_number(value) and value >= 0


def _is_flag(value: Any) -> bool:
    return type(value) is bool


# The plain fields of a fit and of its recording, with what each may be. NaN is written as null.
FIGURES: dict[str, Check] = {
    "p": lambda p: _is_number(p) and (p == 0 or 1 <= p <= 1000),  # as the kernels offer it
    "phi": _is_positive,
    "pearson_phi": _is_not_negative,
    "loglik": lambda value: value is None or _is_number(value),
    "deviance": _is_number,
    "n_rows": _is_positive,
    "n_left_out": lambda count: type(count) is int and count >= 0,
    "df_model": _is_number,
    "method": lambda name: name in list(METHODS),
    "cov_type": lambda name: name in ("pearson", "ml", "robust", "cluster"),
    "ridge": _is_not_negative,
    "p_estimated": _is_flag,
    "balance": lambda value: value is None or _is_number(value),
    "corrections": lambda names: type(names) is list and all(type(n) is str for n in names),
}
RECORDING: dict[str, Check] = {
    "step": _is_not_negative,
    "of_totals": _is_flag,
    "precision": _is_not_negative,
    "gain": _is_positive,
    "keeps_mean": _is_flag,
}


def write(fit: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """`fit` holds the fields of a `Fit`."""
    coefficients, dispersion = fit["_coefficients"], fit["dispersion"]
    design = design_to_json(coefficients.design)
    # Reading it back proves that it can be read, and shows what it will be allowed to run.
    try:
        unlisted = unlisted_expressions(design_from_json(design))
    except ValueError as error:
        raise values.unsaved(f"a level or a constant that would not load again ({error})") from None
    document = {
        "format": FORMAT,
        "version": VERSION,
        "figures": {name: _plain(fit[name]) for name in FIGURES},
        "recording": {name: _plain(getattr(fit["recording"], name)) for name in RECORDING},
        "design": design,
        **_predictor_to_json(coefficients, fit["_beta"], fit["_covariance"], fit["_zero_groups"]),
        "exposures": fit["_exposures"],
        "penalised": [term._asdict() for term in fit["_terms"]],
        "dispersion": dispersion
        and _predictor_to_json(dispersion._coefficients, dispersion._gamma, dispersion._covariance),
    }
    text = json.dumps(document, allow_nan=False, default=lambda array: array.tolist())
    try:
        _write_whole(text, Path(path))
    except OSError as error:  # which would name the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    if unlisted:
        warn(
            [
                f"{', '.join(unlisted)} goes beyond what a saved fit may run, so this file will "
                f"predict only after load(path, trusted=True). To avoid that, make it a column."
            ]
        )


def _write_whole(text: str, path: Path) -> None:
    """Write a draft and then rename it, so that a failure never costs an earlier file."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_text(text, encoding="utf-8")
        return
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8")
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _predictor_to_json(
    coefficients: CoefficientMap,
    beta: Floats,
    covariance: Covariance,
    groups: ZeroGroups | None = None,
) -> dict[str, Any]:
    """The linear predictor of the mean, or of log phi."""
    return {
        "link": coefficients.linear.link,
        "centres": coefficients.linear.centres,
        "constant": coefficients.constant,
        "estimated": coefficients.positions,
        "coef": beta,
        "covariance": _covariance_to_json(covariance),
        "unseen": list(coefficients.unseen.items()),
        "aliasing": coefficients.aliasing and _probe_to_json(coefficients.aliasing),
        "all_zero": {
            "labels": coefficients.separated,
            "n_rows": coefficients.n_separated,
            "limits": [[k, str(limit)] for k, limit in coefficients.limits.items()],
            "rounds": [
                {"directions": values.sparse_to_json(s.directions), **_probe_to_json(s.probe)}
                for s in coefficients.separations
            ],
            "groups": groups
            and {"keys": groups.keys, "exposures": groups.exposures, "depths": groups.depths},
        },
    }


def _covariance_to_json(covariance: Covariance) -> dict[str, Any]:
    inner = covariance.inner
    saved: dict[str, Any] = {
        "corner": [row[: k + 1] for k, row in enumerate(inner.corner)],
        "cross": inner.cross if inner.cross.any() else None,
        "tail": inner.tail,
        "multipliers": covariance.multipliers,
        "partial": covariance.is_partial,
    }
    if (shortfall := covariance.shortfall) is not None:
        lost, whole = _covariance_to_json(shortfall.lost), _covariance_to_json(shortfall.whole)
        saved["shortfall"] = {"lost": lost, "whole": whole, "factor": shortfall.factor}
    return saved


def _plain(figure: Any) -> Any:
    return None if isinstance(figure, float) and math.isnan(figure) else figure


def _probe_to_json(probe: NullProbe) -> dict[str, Any]:
    return {"probe": probe.vector, "tolerance": probe.tolerance}


def read(path: str | os.PathLike[str], trusted: bool) -> dict[str, Any]:
    """The fields of a `Fit`."""
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_BYTES:
            raise ValueError(f"{path} is damaged, or not a saved fit: it has {size:,} bytes")
        if size == 0:  # or a pipe, which cannot be mapped either
            return _read(file.read(MAX_BYTES), path, trusted)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return _read(content, path, trusted)


def _read(content: Any, path: str | os.PathLike[str], trusted: bool) -> dict[str, Any]:
    try:
        text, triangle = version_1.without_covariance(content)
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged, or not a saved fit: it is not JSON ({error})"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is damaged, or not a saved fit")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{VERSION}; upgrade cytweedie, unless the file is damaged"
        )
    try:
        values.check(type(version) is int and version >= 1, "the version")
        with np.errstate(all="ignore"):
            return _fields(
                version_1.migrated(document, triangle) if version == 1 else document, trusted
            )
    except ImportError:
        raise
    except Exception as error:  # a part of the wrong type may fail in any way
        reason = error if type(error) is ValueError else repr(error)
        raise ValueError(f"{path} is a damaged saved fit: {str(reason)[:500]}") from error


def _figures(saved: Any, checks: dict[str, Check]) -> dict[str, Any]:
    figures = {}
    for name, is_valid in checks.items():
        value = saved[name]
        values.check(is_valid(value), name)
        figures[name] = (
            math.nan if value is None else tuple(value) if type(value) is list else value
        )
    return figures


def _fields(document: Any, trusted: bool) -> dict[str, Any]:
    coefficients = _coefficients(document, design_from_json(document["design"], trusted))
    groups, exposures = document["all_zero"]["groups"], document["exposures"]
    if exposures is not None:
        exposures = values.numbers(exposures, coefficients.linear.layout.n_raw, "exposures")
    return _figures(document["figures"], FIGURES) | {
        "recording": Recording(**_figures(document["recording"], RECORDING)),
        "_coefficients": coefficients,
        "_beta": values.numbers(document["coef"], len(coefficients.positions), "coef"),
        "_covariance": _covariance(document["covariance"], coefficients),
        "_exposures": exposures,
        "_zero_groups": None if groups is None else _zero_groups(groups),
        "_terms": _terms(document["penalised"], coefficients),
        "dispersion": _dispersion(document["dispersion"], coefficients.design.dispersion),
    }


def _terms(saved: Any, coefficients: CoefficientMap) -> tuple[TermEstimate, ...]:
    n_terms = len(coefficients.design.penalties)
    values.check(len(values.of_type(saved, list, "penalised")) == n_terms, "penalised")
    checks: dict[str, Check] = dict.fromkeys(TermEstimate._fields, _is_not_negative)
    return tuple(TermEstimate(**_figures(term, checks)) for term in saved)


def _dispersion(saved: Any, design: Design | None) -> Any:
    if design is None:
        values.check(saved is None, "dispersion")
        return None
    from cytweedie.results.dispersion import Dispersion

    coefficients = _coefficients(saved, design)
    values.check(coefficients.linear.link == 0 and not coefficients.separations, "dispersion")
    gamma = values.numbers(saved["coef"], len(coefficients.positions), "the dispersion's coef")
    return Dispersion(coefficients, gamma, _covariance(saved["covariance"], coefficients))


def _coefficients(document: Any, design: Design) -> CoefficientMap:
    layout, n_names, zero = GramLayout(design), len(design.names), document["all_zero"]
    centres = values.numbers(document["centres"], design.n_dense, "centres")

    def probe(saved: Any) -> NullProbe:
        values.check(_is_not_negative(saved["tolerance"]), "a tolerance")
        return NullProbe(
            values.numbers(saved["probe"], layout.n_raw, "a probe"), saved["tolerance"]
        )

    def separation(saved: Any) -> Separation:
        shape = (layout.n_raw, 1 + max(saved["directions"]["columns"], default=0))
        values.check(shape[1] <= 2 * n_names, "the number of directions")
        directions = values.sparse_from_json(saved["directions"], shape, "a direction")
        return Separation(directions, probe(saved))

    unseen = {}
    for k, cells in values.of_type(document["unseen"], list, "unseen"):
        category = design.categories[values.index(k, len(design.categories), "a category")]
        unseen[k] = tuple(values.indices(cells, len(category.labels), "a cell").tolist())
    limits = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
    values.check(_is_not_negative(zero["n_rows"]), "the number of all-zero rows")
    return CoefficientMap(
        design,
        LinearPredictor(layout, centres, values.number(document["link"], "link")),
        values.indices(document["estimated"], n_names, "estimated"),
        values.indices(document["constant"], layout.n_raw, "constant"),
        unseen,
        None if document["aliasing"] is None else probe(document["aliasing"]),
        tuple(map(separation, values.of_type(zero["rounds"], list, "rounds"))),
        {values.index(k, n_names, "a limit"): limits[name] for k, name in zero["limits"]},
        values.texts(zero["labels"], "the all-zero labels"),
        zero["n_rows"],
    )


def _covariance(saved: Any, coefficients: CoefficientMap) -> Covariance:
    tail = values.numbers(saved["tail"], None, "tail")
    m, r = len(tail), len(coefficients.positions) - len(tail)
    starts = coefficients.linear.layout.category_starts
    categories = set(np.searchsorted(starts, coefficients.raw[r:], side="right").tolist())
    values.check(r >= 0 and len(categories) <= 1, "the length of tail")

    def matrix(rows: Any, what: str) -> Floats:
        values.check(type(rows) is list and len(rows) == m, what)
        return np.array([values.numbers(row, r, what) for row in rows]).reshape(m, r)

    corner = np.empty((r, r))
    for k, row in zip(range(r), saved["corner"], strict=True):
        corner[k, : k + 1] = corner[: k + 1, k] = values.numbers(row, k + 1, "corner")
    multipliers = matrix(saved["multipliers"], "multipliers")
    cross = np.zeros((m, r)) if saved["cross"] is None else matrix(saved["cross"], "cross")
    is_partial = values.of_type(saved["partial"], bool, "partial")
    values.check(coefficients.design.n_clusters or not is_partial, "partial")
    shortfall = None
    if (own := saved.get("shortfall")) is not None:
        values.check(_is_positive(own["factor"]), "shortfall")
        lost, whole = (_covariance(own[name], coefficients) for name in ("lost", "whole"))
        shortfall = Shortfall(lost, whole, own["factor"])
    return Covariance(ArrowheadMatrix(corner, cross, tail), multipliers, is_partial, shortfall)


def _zero_groups(saved: Any) -> ZeroGroups:
    keys = values.numbers(saved["keys"], None, "keys")
    sizes = [values.numbers(saved[name], len(keys), name) for name in ("exposures", "depths")]
    values.check((np.diff(keys) > 0).all() and (np.array(sizes) > 0).all(), "a group")
    return ZeroGroups(keys, *sizes)
