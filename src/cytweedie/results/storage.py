"""The saved form of a fit: strict, versioned JSON. docs/models.md describes it."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cytweedie.design import Design
from cytweedie.distribution.recording import Recording
from cytweedie.results.covariance import Covariance
from cytweedie.results.zero_means import ZeroGroups
from cytweedie.solver.identify import NullProbe, Separation
from cytweedie.solver.problem import CoefficientMap
from cytweedie.solver.sums import GramLayout, LinearPredictor

FORMAT = "cytweedie.fit"
VERSION = 1


def write(fit: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """`fit` holds the fields of a `Fit`."""
    coefficients, groups = fit["_coefficients"], fit["_zero_groups"]
    figures = {name: value for name, value in fit.items() if not name.startswith("_")}
    figures["recording"] = dataclasses.asdict(fit["recording"])
    covariance = fit["_covariance"].dense(sparse.eye_array(len(fit["_beta"]), format="csr"))
    probe = coefficients.aliasing
    document = {
        "format": FORMAT,
        "version": VERSION,
        "figures": figures | {"loglik": None if math.isnan(fit["loglik"]) else fit["loglik"]},
        "names": coefficients.design.names,
        "link": coefficients.linear.link,
        "design": coefficients.design.to_dict(),
        "centres": coefficients.linear.centres.tolist(),
        "constant": coefficients.constant.tolist(),
        "estimated": coefficients.positions.tolist(),
        "centred_coef": fit["_beta"].tolist(),
        "centred_covariance": [row[: k + 1].tolist() for k, row in enumerate(covariance)],
        "fixed": [[position, repr(value)] for position, value in coefficients.limits.items()],
        "aliasing": probe and [probe.vector.tolist(), probe.tolerance],
        "separations": [
            [s.directions.toarray().tolist(), s.probe.vector.tolist(), s.probe.tolerance]
            for s in coefficients.separations
        ],
        "n_separated": coefficients.n_separated,
        "zero_groups": groups and [column.tolist() for column in vars(groups).values()],
        "all_zero": coefficients.separated,
        "unseen": list(coefficients.unseen.items()),
    }
    # Written beside the target and then renamed, so that a failure never costs an earlier file.
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(json.dumps(document, allow_nan=False), encoding="utf-8")
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a `Fit`."""
    try:
        document = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not a saved fit: it is not JSON ({error})") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved fit")
    if document.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {document.get('version')!r}, and this release reads "
            f"version {VERSION}; upgrade cytweedie"
        )
    try:
        return _fields(document)
    except (KeyError, TypeError, IndexError, ValueError) as error:
        raise ValueError(f"{path} is a damaged saved fit: {error!r}") from error


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    design = Design.from_dict(document["design"])
    layout = GramLayout(design)
    centres = np.array(document["centres"], float).reshape(design.n_dense)
    directions = np.array(document.get("zero_directions", []), float).reshape(-1, layout.n_raw)
    separations = [Separation(sparse.csr_array(d[:, None]), NullProbe(d)) for d in directions] + [
        Separation(sparse.csr_array(np.array(d, float)), NullProbe(np.array(vector, float), limit))
        for d, vector, limit in document.get("separations", [])
    ]
    probe, groups = document.get("aliasing"), document.get("zero_groups")
    coefficients = CoefficientMap(
        design,
        LinearPredictor(layout, centres, float(document["link"])),
        np.array(document["estimated"], np.intp),
        np.array(document["constant"], np.intp),
        {category: tuple(cells) for category, cells in document["unseen"]},
        NullProbe(np.array(probe[0], float), probe[1]) if probe else None,
        tuple(separations),
        {position: float(value) or math.nan for position, value in document["fixed"]},
        tuple(document["all_zero"]),
        document.get("n_separated", 0.0),
    )
    beta = np.array(document["centred_coef"], float).reshape(len(coefficients.raw))
    covariance = np.empty((len(beta), len(beta)))
    for k, row in zip(range(len(beta)), document["centred_covariance"], strict=True):
        covariance[k, : k + 1] = covariance[: k + 1, k] = row
    saved = document["figures"]
    names = (
        "p phi pearson_phi deviance n_rows n_left_out df_model method cov_type ridge p_estimated"
    )
    if "recording" in saved:
        recording = Recording(**saved["recording"])
    else:
        recording = Recording(saved["resolution"], saved["rounded_totals"], keeps_mean=False)
    return {name: saved[name] for name in names.split()} | {
        "loglik": math.nan if saved["loglik"] is None else saved["loglik"],
        "recording": recording,
        "corrections": tuple(saved.get("corrections", ())),
        "_coefficients": coefficients,
        "_beta": beta,
        "_covariance": Covariance.of_dense(covariance),
        "_zero_groups": groups and ZeroGroups(*np.array(groups, float)),
    }
