"""A progress bar for work that lasts. Whatever makes a pass over the rows calls `tick`."""

from __future__ import annotations

import importlib.util
import sys
import time
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias

from cytweedie.errors import require

Setting: TypeAlias = bool | Literal["auto"]

PATIENCE = 2.0  # seconds before "auto" shows a bar

_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


class Progress:
    """Within this context, passes are counted against a guess of their number."""

    def __init__(self, setting: Setting, title: str, expected: int, unit: str = "pass") -> None:
        if setting not in (True, False, "auto"):
            raise ValueError(f"progress must be True, False or 'auto', not {setting!r}")
        self.setting = setting
        self.title, self.unit = title, unit
        self.expected = expected
        self.done = 0
        self.started = time.monotonic()
        self.bar: Any = None

    def __enter__(self) -> None:
        self.token = _current.set(self)
        if self.setting is True:
            self._show()

    def __exit__(self, *exception: object) -> None:
        _current.reset(self.token)
        if self.bar is not None:
            self.bar.close()

    def _show(self) -> None:
        self.bar = require("tqdm", "progress").tqdm(
            desc=self.title, total=self.expected, initial=self.done, unit=self.unit, leave=False
        )

    def advance(self) -> None:
        self.done += 1
        self.expected = max(self.expected, self.done + 1)
        if self.bar is not None:
            self.bar.total = self.expected
            self.bar.update()
        elif self.setting and time.monotonic() - self.started > PATIENCE:
            self.setting = False
            watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
            if watched and importlib.util.find_spec("tqdm"):
                self._show()


def tick() -> None:
    progress = _current.get()
    if progress is not None:
        progress.advance()
