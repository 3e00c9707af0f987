"""The table of rates, ratios and goals that ends a run."""

import itertools

HEADINGS = ["", "rows", "rounds", "call", "rows/s", "fastest peer", "ratio", "goal", "", ""]
LEFT_ALIGNED = {0, 5, 7, 8, 9}


def _duration(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} us"


def _verdict(timing, peers):
    """The fastest peer, our rate over its rate, the goal, and whether that is met."""
    goal = timing.contender.goal
    if goal is None:
        return [""] * 4
    if not peers:
        return ["none timed", "", goal.text, ""]
    peer = max(peers, key=lambda peer: peer.rate)
    ratio = timing.rate / peer.rate
    met = goal.met and ("met" if goal.met(timing.seconds, timing.seconds * ratio) else "MISSED")
    return [peer.contender.label, f"{ratio:,.{2 if ratio < 100 else 0}f}x", goal.text, met or ""]


def _cells(timing, peers):
    label = f"  {timing.contender.label}"
    if timing.seconds is None:
        return [label, *[""] * 8, timing.note]
    figures = [f"{timing.contender.rows:,}", str(timing.rounds), _duration(timing.seconds)]
    return [label, *figures, f"{timing.rate:,.0f}", *_verdict(timing, peers), timing.note]


def table(timings):
    """The lines of the table: each title, then a line for each of its contenders."""
    groups = []
    for title, group in itertools.groupby(timings, lambda timing: timing.title):
        group = list(group)
        peers = [t for t in group if t.contender.goal is None and t.seconds is not None]
        groups.append((title, [_cells(timing, peers) for timing in group]))
    rows = [HEADINGS, *(row for _, rows in groups for row in rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(cells):
        return "  ".join(
            cell.ljust(widths[i]) if i in LEFT_ALIGNED else cell.rjust(widths[i])
            for i, cell in enumerate(cells)
        ).rstrip()

    yield line(HEADINGS)
    for title, rows in groups:
        yield title
        yield from map(line, rows)
