"""Fast, exact Tweedie likelihoods, and the power p by profile likelihood."""

import importlib
from typing import TYPE_CHECKING, Any

from cytweedie._kernels.dispatch import instruction_set
from cytweedie._kernels.threads import get_num_threads, set_num_threads
from cytweedie.distribution.density import loglik, logpdf, pdf, saddlepoint_error
from cytweedie.distribution.derivatives import (
    loglik_derivatives,
    logpdf_derivatives,
    logpdf_gradient,
)
from cytweedie.distribution.deviance import deviance, unit_deviance
from cytweedie.distribution.risk import crps, limited_mean, stop_loss, tail_mean
from cytweedie.distribution.sampling import quantile_residuals, rvs
from cytweedie.distribution.tails import cdf, isf, logcdf, logsf, ppf, sf
from cytweedie.errors import ConvergenceError, NotEstimableError, TweedieWarning

if TYPE_CHECKING:
    from cytweedie.distribution.law import Tweedie
    from cytweedie.glm import GLM
    from cytweedie.profile.many import Profiles, profile_many
    from cytweedie.profile.power import fit_dispersion, profile_power
    from cytweedie.profile.result import Profile
    from cytweedie.results.fit import Fit, load

__version__ = "0.2.0"

# These need scipy, which takes longer to import than everything above.
_IMPORTED_ON_USE = {
    "Tweedie": "cytweedie.distribution.law",
    "GLM": "cytweedie.glm",
    "Fit": "cytweedie.results.fit",
    "load": "cytweedie.results.fit",
    "Profile": "cytweedie.profile.result",
    "fit_dispersion": "cytweedie.profile.power",
    "Profiles": "cytweedie.profile.many",
    "profile_many": "cytweedie.profile.many",
    "profile_power": "cytweedie.profile.power",
}

__all__ = [
    "GLM",
    "ConvergenceError",
    "Fit",
    "NotEstimableError",
    "Profile",
    "Profiles",
    "Tweedie",
    "TweedieWarning",
    "cdf",
    "crps",
    "deviance",
    "fit_dispersion",
    "get_num_threads",
    "instruction_set",
    "isf",
    "limited_mean",
    "load",
    "logcdf",
    "loglik",
    "loglik_derivatives",
    "logpdf",
    "logpdf_derivatives",
    "logpdf_gradient",
    "logsf",
    "pdf",
    "ppf",
    "profile_many",
    "profile_power",
    "quantile_residuals",
    "rvs",
    "saddlepoint_error",
    "set_num_threads",
    "sf",
    "stop_loss",
    "tail_mean",
    "unit_deviance",
]


def __getattr__(name: str) -> Any:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module 'cytweedie' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_IMPORTED_ON_USE[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
