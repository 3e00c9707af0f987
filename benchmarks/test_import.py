"""A new interpreter's time to its first log-density."""

from support import run_python

from .comparison import Contender, Goal, compare

REQUIRED = "import numpy, scipy.special"
FIRST_CALL = f"{REQUIRED}, cytweedie; cytweedie.logpdf(2.0, 1.0, 0.1, 1.5)"


def interpreter(code):
    return lambda rows: lambda: run_python(code)


test_import = compare(
    {
        "import and a first logpdf": [
            Contender(
                "cytweedie",
                interpreter(FIRST_CALL),
                1,
                Goal("+50 ms at most", lambda ours, peer: ours <= peer + 0.05),
            ),
            Contender("numpy and scipy", interpreter(REQUIRED), 1),
        ]
    }
)
