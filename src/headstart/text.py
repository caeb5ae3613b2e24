"""Numbers as people read them."""

import math


def format_score(score: float, error: float | None = None) -> str:
    """At least three significant digits, whatever the unit of reward, and the error to the same place."""
    size = max(abs(score), error or 0.0)
    decimals = max(0, 2 - math.floor(math.log10(size))) if size else 0
    return f"{score:,.{decimals}f}" + ("" if error is None else f" +/- {error:,.{decimals}f}")
