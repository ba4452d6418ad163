"""Two-sided tails of Student's t distribution. With infinite `df` it is the normal one."""

import math
from statistics import NormalDist

# Far more than either iteration needs, for any degrees of freedom.
MOST_STEPS = 1000


def _log_beta(a: float) -> float:
    """log B(a, 1/2)."""
    if a < 500:
        return math.lgamma(a) + math.lgamma(0.5) - math.lgamma(a + 0.5)
    # The series keeps the digits that the difference of two large numbers loses.
    return math.log(math.pi / a) / 2 + 1 / (8 * a) - 1 / (192 * a**3)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """I_x(a, b) over x^a (1 - x)^b / B(a, b): a continued fraction, by Lentz's method."""
    upper, lower = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    value = lower
    for m in range(1, MOST_STEPS):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            upper, lower = 1 + term / upper, 1 / (1 + term * lower)
            value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return value / a


def _density(t: float, df: float) -> float:
    return math.exp(-(df + 1) / 2 * math.log1p(t * t / df) - _log_beta(df / 2)) / math.sqrt(df)


def tail(t: float, df: float) -> float:
    """The probability of a statistic further from zero than `t`."""
    t = abs(t)
    if df == math.inf or not math.isfinite(t * t):
        return math.erfc(t / math.sqrt(2))
    front, total = t * _density(t, df), df + t * t
    # Each fraction converges quickly on its own side.
    if t * t > 3 * df / (df + 2):
        return front * _beta_fraction(df / 2, 0.5, df / total)
    return 1 - front * _beta_fraction(0.5, df / 2, t * t / total)


def critical_value(level: float, df: float) -> float:
    """The `t` whose `tail` is `1 - level`."""
    t = -NormalDist().inv_cdf((1 - level) / 2)
    # The tail is convex and the normal value lies below, so Newton's steps never overshoot.
    for _ in range(MOST_STEPS if df < math.inf else 0):
        step = (tail(t, df) - (1 - level)) / (2 * _density(t, df))
        t += step
        if step <= 1e-10 * t:
            break
    return t
