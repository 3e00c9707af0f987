"""Dispersion models and penalised terms, timed from a data frame to p with its interval."""

import functools
import tracemalloc
from typing import NamedTuple

import numpy as np
import pandas as pd
from support import SHARED, needs_shared

import cytweedie as tw

from .comparison import NO_GOAL, Contender, Goal, compare, faster

# As for plain models, a tenth is allowed for the caches that the larger size outgrows.
SCALING_GOAL = Goal("time <= 11x", lambda ours, peer: ours <= 1.1 * peer)


class Case(NamedTuple):
    """Each term is "C(name)", "s(name)", "re(name)" or the name of a numeric column."""

    file: str
    rows: int
    amount: str
    exposure: str | None
    mean: str
    dispersion: str = ""
    goal: Goal = NO_GOAL

    def frame(self):
        data = pd.read_csv(SHARED / "data" / self.file)
        terms = map(parts, f"{self.mean} {self.dispersion}".split())
        data = data.astype({name: "category" for kind, name in terms if kind in ("C", "re")})
        return data.assign(y=data[self.amount] / (data[self.exposure] if self.exposure else 1))


def parts(term):
    kind, _, name = term.removesuffix(")").rpartition("(")
    return kind, name


CASES = {
    "motorins, dispersion": Case(
        "motorins.csv",
        2182,
        "Payment",
        "Insured",
        "C(Kilometres) C(Zone) C(Bonus) C(Make)",
        "C(Kilometres) C(Zone) C(Bonus)",
        faster(10),
    ),
    "datacar, dispersion": Case(
        "datacar.csv.gz",
        67_856,
        "claimcst0",
        "exposure",
        "veh_value C(veh_body) C(veh_age) C(gender) C(area) C(agecat)",
        "C(agecat) C(area)",
        faster(10),
    ),
    "pcod, smooth": Case(
        "pcod.csv", 2143, "density", None, "C(year) s(depth_scaled)", goal=faster(4)
    ),
    "datacar, smooth": Case(
        "datacar.csv.gz",
        67_856,
        "claimcst0",
        "exposure",
        "C(agecat) C(area) C(gender) s(veh_value) re(veh_body)",
        goal=faster(10),
    ),
    "fremtpl2, smooth": Case(
        "fremtpl2.csv.gz",
        678_013,
        "ClaimAmount",
        "Exposure",
        "C(Area) C(VehGas) s(DrivAge) s(BonusMalus) re(Region)",
        goal=faster(10),
    ),
}


def profiling(formula, data, **options):
    return lambda: tw.GLM.from_formula(formula, data, **options).profile(progress=False).interval()


def ours(case, rows):
    dispersion = "~ " + " + ".join(case.dispersion.split()) if case.dispersion else None
    formula = "y ~ " + " + ".join(case.mean.split())
    return profiling(formula, case.frame(), weights=case.exposure, dispersion=dispersion)


def superglm(case, rows):
    import superglm

    data = case.frame()
    weights = data[case.exposure].to_numpy() if case.exposure else None
    makers = {"": str, "C": superglm.cat, "s": superglm.s, "re": superglm.re}

    def fit():
        family = superglm.TweedieLSS()
        mean, dispersion = (
            [makers[kind](name) for kind, name in map(parts, terms.split())]
            for terms in (case.mean, case.dispersion)
        )
        model = superglm.SuperLSS(family, family.mu(*mean), family.phi(*dispersion), family.p())
        method = model.fit if case.dispersion else model.fit_reml
        return method(data, data["y"].to_numpy(), sample_weight=weights)

    return fit


test_real_models = compare(
    {
        title: [
            Contender("cytweedie", functools.partial(ours, case), case.rows, case.goal),
            Contender("superglm", functools.partial(superglm, case), case.rows),
        ]
        for title, case in CASES.items()
    },
    marks=needs_shared,
)


def simulated(levels_of, rows):
    """A smooth, a random intercept and a dispersion model together."""
    rng, levels = np.random.default_rng(0), levels_of(rows)
    group, x, zone = rng.integers(levels, size=rows), rng.random(rows), rng.integers(4, size=rows)
    mu = np.exp(np.sin(5 * x) + rng.normal(0, 0.5, levels)[group])
    data = pd.DataFrame({"x": x, "group": pd.Categorical(group), "zone": pd.Categorical(zone)})
    data["y"] = tw.rvs(mu, 2 + 0.5 * zone, 1.5, rng=rng)
    return profiling("y ~ s(x) + re(group)", data, dispersion="~ zone")


def peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return f"peak {tracemalloc.get_traced_memory()[1] / 1e6:,.0f} MB"
    finally:
        tracemalloc.stop()


def scaling(levels_of, usual):
    prepare = functools.partial(simulated, levels_of)
    return [
        Contender("ten times as many", prepare, 10 * usual, SCALING_GOAL, note=peak_memory),
        Contender("the usual size", prepare, usual, note=peak_memory),
    ]


test_scaling = compare(
    {
        "richer model by rows: 100 levels": scaling(lambda rows: 100, 100_000),
        "richer model by levels: ten rows each": scaling(lambda rows: rows // 10, 100_000),
    }
)
