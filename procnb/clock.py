"""The wall clock. Tests replace `now`, so that they need not sleep."""

import time

now = time.time


def milliseconds(seconds: float) -> float:
    """To three decimals. `round(x, 3)` goes through text, and would be 3% of a quick step."""
    return int(seconds * 1e6 + 0.5) / 1000
