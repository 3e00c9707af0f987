"""The progress bar, and Ctrl-C."""

import signal
import sys
import threading
import time

import pytest
from samples import FORMULA, policies

import cytweedie as tw
from cytweedie import progress


@pytest.mark.parametrize(
    ("setting", "slow", "terminal", "shown"),
    [
        (True, False, False, True),
        (False, True, True, False),
        ("auto", True, True, True),
        ("auto", False, True, False),
        ("auto", True, False, False),
    ],
)
def test_when_a_bar_is_shown(setting, slow, terminal, shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0 if slow else 1e9)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    tw.GLM.from_formula(FORMULA, policies()).profile(progress=setting)
    assert ("profiling p" in capsys.readouterr().err) == shown


def test_ctrl_c_stops_a_profile_and_leaves_the_model_usable():
    model = tw.GLM.from_formula(FORMULA, policies(400_000))
    before = model.fit(1.5).loglik
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    started = time.monotonic()
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            model.profile(grid=[1.2 + k / 5000 for k in range(3000)])
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - started < 2
    assert model.fit(1.5).loglik == before
