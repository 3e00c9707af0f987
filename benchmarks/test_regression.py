"""Fits and profiles, timed from a data frame to the result with its interval."""

import dataclasses
import functools
import tracemalloc

from support import needs_shared

import cytweedie as tw

from . import datasets
from .comparison import NO_GOAL, Contender, Goal, compare, faster

POWER = 1.57
LARGE = ["datacar", "fremtpl2"]
SMALL_ROWS = 250

FORMULA_GOAL = Goal("+0.1 s or 30%", lambda ours, peer: ours <= max(peer + 0.1, 1.3 * peer))
SCALING_GOAL = Goal("time <= 11x", lambda ours, peer: ours <= 1.1 * peer)


def fit(model):
    return model.fit(POWER)


def profile(model):
    return model.profile(progress=False).interval(0.95)


# Each of these takes a problem and returns the call to time.


def from_frame(work, problem):
    return lambda: work(tw.GLM(problem.frame, problem.y, weights=problem.weights))


def from_formula(work, problem):
    formula = "y ~ " + " + ".join(problem.frame.columns)
    data = problem.frame.assign(y=problem.y)
    return lambda: work(tw.GLM.from_formula(formula, data, weights=problem.weights))


def superglm_profile(problem):
    from superglm import Categorical, Numeric, SuperGLM, families

    def estimate():
        features = {
            name: Categorical() if dtype == "category" else Numeric()
            for name, dtype in problem.frame.dtypes.items()
        }
        model = SuperGLM(family=families.tweedie(1.5), features=features)
        return model.estimate_p(problem.frame, problem.y, problem.weights, ci_alpha=0.05)

    return estimate


def glum_fit(problem):
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    return lambda: GeneralizedLinearRegressor(
        family=TweedieDistribution(POWER), link="log", alpha=0, drop_first=True
    ).fit(problem.frame, problem.y, sample_weight=problem.weights)


our_fit = functools.partial(from_frame, fit)
our_profile = functools.partial(from_frame, profile)


def on_real(name, label, make_call, goal=None):
    return Contender(label, lambda rows: make_call(datasets.real(name)), datasets.ROWS[name], goal)


test_against_superglm = compare(
    {
        f"whole profile, {name}": [
            on_real(name, "cytweedie", our_profile, faster(60 if name in LARGE else 40)),
            on_real(name, "superglm", superglm_profile),
        ]
        for name in datasets.ROWS
    },
    marks=needs_shared,
)

test_against_glum = compare(
    {
        f"against one glum fit, {name}": [
            on_real(name, "whole profile", our_profile, faster(4)),
            on_real(name, "one fit", our_fit, faster(3)),
            on_real(name, "glum", glum_fit),
        ]
        for name in LARGE
    },
    marks=needs_shared,
)


def on_shape(make, rows, label, make_call, goal=None):
    return Contender(label, lambda rows: make_call(make(rows)), rows, goal)


test_other_shapes = compare(
    {
        f"against one glum fit, {name}": [
            on_shape(make, rows, "whole profile", our_profile, goal),
            on_shape(make, rows, "one fit", our_fit, NO_GOAL),
            on_shape(make, rows, "glum", glum_fit),
        ]
        for name, make, rows, goal in [
            ("200 dense columns", datasets.wide, 100_000, faster(1)),
            ("4,000 levels crossed with 2,000", datasets.crossed, 500_000, faster(1)),
            ("5,000 levels", datasets.postcodes, 500_000, NO_GOAL),
        ]
    }
)

test_formula = compare(
    {
        f"{work.__name__} through a formula, {name}": [
            on_real(name, "formula", functools.partial(from_formula, work), FORMULA_GOAL),
            on_real(name, "frame", functools.partial(from_frame, work)),
        ]
        for work in (fit, profile)
        for name in LARGE
    },
    marks=needs_shared,
)


def ten_times(name):
    rows = datasets.ROWS[name]

    def prepare(rows):
        return our_profile(datasets.enlarged(name, rows))

    def extra_memory(call):
        tracemalloc.start()
        call()
        share = tracemalloc.get_traced_memory()[1] / (10 * datasets.real(name).nbytes)
        tracemalloc.stop()
        return f"extra memory {share:.2f}x the data; goal 2x {'met' if share <= 2 else 'MISSED'}"

    return [
        Contender("ten times", prepare, 10 * rows, SCALING_GOAL, note=extra_memory),
        Contender("the data", prepare, rows),
    ]


test_scaling = compare(
    {f"profile of ten times the rows, {name}": ten_times(name) for name in LARGE},
    marks=needs_shared,
)


def many(make_call, rows):
    calls = [make_call(datasets.simulated(seed, SMALL_ROWS)) for seed in range(rows // SMALL_ROWS)]
    return lambda: [call() for call in calls]


test_small_profiles = compare(
    {
        f"separate profiles of {SMALL_ROWS} rows each": [
            Contender(
                "cytweedie", functools.partial(many, our_profile), 1000 * SMALL_ROWS, faster(20)
            ),
            Contender("superglm", functools.partial(many, superglm_profile), 20 * SMALL_ROWS),
        ]
    }
)


def responses(n_responses):
    """One design, as `datasets.simulated` makes it, and responses drawn around its means."""
    problem = datasets.simulated(0, SMALL_ROWS)
    fit = tw.GLM(problem.frame, problem.y).fit(POWER)
    return problem, fit.simulate(problem.frame, size=n_responses, rng=0)


def our_responses(rows):
    problem, Y = responses(rows // SMALL_ROWS)
    return lambda: tw.profile_many(problem.frame, Y, progress=False).interval(0.95)


def superglm_responses(rows):
    problem, Y = responses(rows // SMALL_ROWS)
    calls = [superglm_profile(dataclasses.replace(problem, y=y.copy())) for y in Y.T]
    return lambda: [call() for call in calls]


test_many_responses = compare(
    {
        f"responses of {SMALL_ROWS} rows on one design": [
            Contender("cytweedie", our_responses, 2000 * SMALL_ROWS, faster(200)),
            Contender("superglm", superglm_responses, 20 * SMALL_ROWS),
        ]
    }
)
