"""Fast, exact Tweedie likelihoods, and the power p by profile likelihood."""

from cytweedie.errors import ConvergenceError, TweedieWarning

__all__ = ["ConvergenceError", "TweedieWarning"]
