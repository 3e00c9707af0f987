"""The other packages' calls. Each function imports one and returns a function like ours."""

from .comparison import Contender
from .workloads import on


def superglm_logpdf():
    import superglm

    return superglm.tweedie_logpdf


def glum_loglik():
    from glum import TweedieDistribution

    return lambda y, mu, phi, p: TweedieDistribution(p).log_likelihood(y, mu, dispersion=phi)


def statsmodels_logpdf():
    from statsmodels.genmod.families import Tweedie

    return lambda y, mu, phi, p: Tweedie(var_power=p).loglike_obs(y, mu, scale=phi)


def pypi_tweedie(method):
    from tweedie import tweedie

    return lambda y, mu, phi, p: getattr(tweedie, method)(y, p, mu, phi)


# label: (loader, the most rows it is given). PyPI tweedie allocates rows times terms.
LOGPDF = {
    "superglm": (superglm_logpdf, 1_000_000),
    "glum": (glum_loglik, 50_000),
    "statsmodels": (statsmodels_logpdf, 100_000),
    "PyPI tweedie": (lambda: pypi_tweedie("logpdf"), 10_000),
}


def logpdf_peers(make_rows, rows, labels=LOGPDF, uncapped=()):
    return [
        Contender(label, on(make_rows, load), rows if label in uncapped else min(rows, most))
        for label, (load, most) in LOGPDF.items()
        if label in labels
    ]
