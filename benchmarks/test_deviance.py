"""The summed deviance."""

import numpy as np

import cytweedie as tw

from .comparison import Contender, compare, faster
from .workloads import MILLION, on, workload


def cytweedie():
    return lambda y, mu, phi, p: tw.deviance(y, mu, p)


def glum():
    from glum import TweedieDistribution

    return lambda y, mu, phi, p: TweedieDistribution(p).deviance(y, mu)


def statsmodels():
    from statsmodels.genmod.families import Tweedie

    return lambda y, mu, phi, p: Tweedie(var_power=p).deviance(y, mu)


def sklearn():
    from sklearn.metrics import mean_tweedie_deviance

    return lambda y, mu, phi, p: mean_tweedie_deviance(y, mu, power=p)


def numpy():
    def deviance(y, mu, phi, p):
        power = mu ** (1 - p)
        return 2 * np.sum(y ** (2 - p) / ((1 - p) * (2 - p)) + power * (mu / (2 - p) - y / (1 - p)))

    return deviance


test_deviance = compare(
    {
        f"deviance, {name}": [
            Contender("cytweedie", on(workload(name), cytweedie), MILLION, faster(5)),
            *(
                Contender(peer.__name__, on(workload(name), peer), MILLION)
                for peer in (glum, statsmodels, sklearn, numpy)
            ),
        ]
        for name in ("moderate", "sparse")
    }
)
