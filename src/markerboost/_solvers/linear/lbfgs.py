"""Limited-memory BFGS, for smooth convex losses."""

from collections import deque
from collections.abc import Callable

import numpy as np

from ..._types import Floats

_MEMORY, _MAX_STEPS, _MOST_CUTS = 10, 500, 30


def minimise(
    evaluate: Callable[[Floats], tuple[float, Floats]], precondition: Callable[[Floats], Floats],
    point: Floats, tolerances: Floats,
) -> Floats:  # fmt: skip
    """Step from `point` until no slope is above its tolerance, or the loss falls no further.

    `evaluate` gives the loss and its slopes. `precondition` multiplies by a guess at the inverse
    of the Hessian, which must stay the same; it is called once a step.
    """
    value, slopes = evaluate(point)
    guess = precondition(slopes)
    # Per step: how the point, the slopes and the guess changed, and the curvature along it.
    past = deque[tuple[Floats, Floats, Floats, float]](maxlen=_MEMORY)
    for _ in range(_MAX_STEPS):
        if (np.abs(slopes) <= tolerances).all():
            break
        step = -_newton_step(slopes, guess, past)
        for _ in range(_MOST_CUTS):
            new_value, new_slopes = evaluate(point + step)
            if new_value <= value + 1e-4 * (slopes @ step):
                break
            step /= 3
        else:
            break
        new_guess, change = precondition(new_slopes), new_slopes - slopes
        if (bend := float(step @ change)) > 0:
            past.append((step, change, new_guess - guess, bend))
        point, value, slopes, guess = point + step, new_value, new_slopes, new_guess
    return point


def _newton_step(
    slopes: Floats, guess: Floats, past: deque[tuple[Floats, Floats, Floats, float]]
) -> Floats:
    """The guess, corrected by the curvature that past steps met: the two-loop recursion."""
    if not past:
        return guess
    shares = []
    for step, change, guess_change, bend in reversed(past):
        shares.append(step @ slopes / bend)
        slopes, guess = slopes - shares[-1] * change, guess - shares[-1] * guess_change
    _, change, guess_change, bend = past[-1]
    guess *= bend / (change @ guess_change)
    for (step, change, _, bend), share in zip(past, reversed(shares), strict=True):
        guess += (share - change @ guess / bend) * step
    return guess
