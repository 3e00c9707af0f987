"""The saved form of a fit: strict, versioned JSON. docs/models.md describes it."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cytweedie.design import Design
from cytweedie.solver.problem import CoefficientMap
from cytweedie.solver.sums import GramLayout, LinearPredictor

if TYPE_CHECKING:
    from cytweedie.results.fit import Fit

FORMAT = "cytweedie.fit"
VERSION = 1


def write(fit: Fit, path: str | os.PathLike[str]) -> None:
    coefficients = fit._coefficients
    public = [field.name for field in dataclasses.fields(fit) if not field.name.startswith("_")]
    figures = {name: getattr(fit, name) for name in public}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "figures": figures | {"loglik": None if math.isnan(fit.loglik) else fit.loglik},
        "names": fit.names,
        "link": coefficients.linear.link,
        "design": coefficients.design.to_dict(),
        "centres": coefficients.linear.centres.tolist(),
        "constant": coefficients.constant.tolist(),
        "estimated": coefficients.positions.tolist(),
        "centred_coef": fit._beta.tolist(),
        "centred_covariance": [row[: k + 1].tolist() for k, row in enumerate(fit._covariance)],
        "fixed": [[position, repr(value)] for position, value in coefficients.fixed.items()],
        "zero_directions": [direction.tolist() for direction in coefficients.directions],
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


def read(path: str | os.PathLike[str], fit_class: type[Fit]) -> Fit:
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
        return fit_class(**_fields(document))
    except (KeyError, TypeError, IndexError, ValueError) as error:
        raise ValueError(f"{path} is a damaged saved fit: {error!r}") from error


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    design = Design.from_dict(document["design"])
    layout = GramLayout(design)
    centres = np.array(document["centres"], float).reshape(design.n_dense)
    coefficients = CoefficientMap(
        design,
        LinearPredictor(layout, centres, float(document["link"])),
        np.array(document["estimated"], np.intp),
        np.array(document["constant"], np.intp),
        {category: tuple(cells) for category, cells in document["unseen"]},
        {position: float(value) for position, value in document["fixed"]},
        tuple(np.array(document["zero_directions"], float).reshape(-1, layout.n_raw)),
        tuple(document["all_zero"]),
    )
    beta = np.array(document["centred_coef"], float).reshape(len(coefficients.raw))
    covariance = np.empty((len(beta), len(beta)))
    for k, row in zip(range(len(beta)), document["centred_covariance"], strict=True):
        covariance[k, : k + 1] = covariance[: k + 1, k] = row
    figures = document["figures"]
    loglik = math.nan if figures["loglik"] is None else figures["loglik"]
    corrections = tuple(figures.get("corrections", ()))
    private = {"_coefficients": coefficients, "_beta": beta, "_covariance": covariance}
    return figures | {"loglik": loglik, "corrections": corrections} | private
