"""Read a null hypothesis once: what it restricts, how many dimensions, and whether on an edge."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._estimation.plan import Plan
from jaxmle._estimation.problem import choose
from jaxmle._inference.edges import edges_of
from jaxmle._inference.function import Function, read_function
from jaxmle._inference.null_law import NullLaw
from jaxmle._inference.restriction import Equations, Restriction, Values, independent, slopes_at
from jaxmle._likelihood.specification import Specification
from jaxmle._numerics.arrays import Array, irregular_signs
from jaxmle._spec.binding import listing
from jaxmle._spec.errors import InputError
from jaxmle._spec.joint_domains import Simplex
from jaxmle._spec.layout import Layout

SIDES = {"two-sided": 0, "greater": 1, "less": -1}
# How far inside an edge a null is fitted: as a share of the way to the estimate, or to the model's
# start, which may be on the wrong scale. Derivatives any nearer can be rounding noise.
_HAIR, _BLIND_HAIR = 1e-5, 1e-9


class Hypothesis(NamedTuple):
    """A null and its alternative. It is host data: close over it, and do not pass it to ``jit``."""

    stated: Restriction  # independent restrictions, in the user's own terms
    imposed: Restriction  # the same set, as values wherever it is one
    side: int
    inward: np.ndarray  # (edges, K): for each edge that the null lies on, the slope of the gap
    text: str

    @property
    def df(self) -> int:
        return len(self.stated.target)

    def law(self, denominator: float | None = None) -> NullLaw:
        """The asymptotic law. Wald and score tests pass the covariance's ``df``."""
        if len(self.inward) > 1:
            raise no_asymptotic_null(f"The null lies on {len(self.inward)} edges of the domain")
        on_edge = len(self.inward) == 1
        return NullLaw(self.df, 0 if on_edge else self.side, on_edge, denominator)

    def holds_at(self, theta: np.ndarray) -> bool:
        return bool((self.imposed.measure(theta)[0] == self.imposed.target).all())

    def null_plan(self, theta: np.ndarray) -> Plan:
        """The null fit's plan, from ``theta``. It stands a hair inside any edge."""
        return self.inside(theta).plan(theta)

    def inside(self, theta: np.ndarray) -> Restriction:
        """The restriction, moved a hair off its edges, where derivatives need not exist."""
        imposed = self.imposed
        if not (isinstance(imposed, Values) and len(self.inward)):
            return imposed
        null, start = imposed.impose(theta)[0], imposed.spec.layout.start
        room = abs(self.inward @ (theta - null))
        hair = np.where(room > 0, _HAIR * room, _BLIND_HAIR * abs(self.inward @ (start - null)))
        hair = np.maximum(hair, 4 * np.spacing(abs(self.inward) @ abs(null)))
        move = hair @ self.inward
        for leaf in imposed.spec.layout.leaves:
            if isinstance(leaf.domain, Simplex):
                # The largest entry gives up what the others gain, in case all are held.
                shares = leaf.take(null)
                largest = np.arange(leaf.shape[-1]) == shares.argmax(-1)[..., None]
                move[leaf.span] -= (largest * leaf.take(move).sum(-1, keepdims=True)).ravel()
        return imposed._replace(target=imposed.target + move[imposed.entries])


def no_asymptotic_null(reason: str) -> InputError:
    """The refusal of a p-value that large-sample theory does not give."""
    return InputError(
        f"{reason}, so the statistic has no chi-square distribution. Simulate its distribution "
        "under the null with jm.lr_test(fit, null, reps=999, seed=0)."
    )


def read_hypothesis(
    spec: Specification,
    plan: Plan,
    theta: np.ndarray,
    null: Any,
    alternative: str = "two-sided",
    se: Array = np.nan,
) -> Hypothesis:
    """Check ``null`` against a fit's ``plan``. ``theta`` is an estimate, or the true value."""
    side = SIDES[choose(alternative, tuple(SIDES), "alternative")]
    plan, theta, layout = jax.device_get(plan), np.asarray(theta), spec.layout
    stated: Restriction
    imposed: Restriction
    if isinstance(null, Mapping):
        stated, imposed = _read_values(spec, plan, *layout.assign(null, "null"))
        pairs = zip(stated.entries, stated.target, strict=True)
        text = ", ".join(f"{layout.labels[i]} = {value:g}" for i, value in pairs)
    elif callable(null):
        stated = _read_equations(spec, plan, theta, null, se)
        imposed, text = _as_values(stated, theta) or stated, f"{name_of(null)} = 0"
    else:
        raise InputError(
            "null must map names to values or be a function of the parameters (or, for lr_test, "
            f"a nested Fit), not a {type(null).__name__}."
        )
    hypothesis = Hypothesis(stated, imposed, side, edges_of(imposed, theta), text)
    _check_side(hypothesis, alternative, theta)
    return hypothesis


def name_of(g: Callable[..., Any]) -> str:
    """What to call a user's function."""
    name = getattr(getattr(g, "func", g), "__name__", "g")
    return name if name.isidentifier() else "g"


def allowed_moves(layout: Layout, held: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """For each of ``entries``, a move on the declared scale that changes it; zero if none can."""
    moves = layout.project((entries[:, None] == np.arange(layout.size)) * 1.0)
    for leaf in layout.leaves:
        if isinstance(leaf.domain, Simplex):
            loose, part = ~leaf.take(held), leaf.take(moves)
            mean = (part * loose).sum(-1, keepdims=True) / np.fmax(loose.sum(-1, keepdims=True), 1)
            moves[:, leaf.span] = (part - mean).reshape(len(moves), -1)
    return np.where(held | (abs(moves) < 1e-12), 0, moves) * ~held[entries, None]


def _read_values(
    spec: Specification, plan: Plan, given: np.ndarray, values: np.ndarray
) -> tuple[Values, Values]:
    """The independent restrictions among these values, and all of them."""
    layout, held = spec.layout, plan.chart.held
    if (clash := given & held & (values != plan.chart.values)).any():
        raise InputError(f"null gives {listing(layout.named(clash))} another value than fixed=.")
    layout.check(np.where(held, plan.chart.values, values), given | held, "null", inside=False)
    entries = np.flatnonzero(given & ~held)
    moves = allowed_moves(layout, held, entries) if len(entries) else np.zeros((0, 0))
    if not len(kept := entries[independent(moves)[0]]):
        raise InputError("null restricts nothing that this fit leaves free.")
    return Values(spec, plan, kept, values[kept]), Values(spec, plan, entries, values[entries])


def _read_equations(
    spec: Specification, plan: Plan, theta: np.ndarray, g: Callable[..., Any], se: Array
) -> Equations:
    function = read_function(spec.layout, g, "null")
    value, jacobian = function.expand(theta)
    if not np.isfinite(value).all():
        raise InputError(f"null is not finite at the estimates: it returns {value}.")
    se = se + np.zeros_like(theta)
    slopes = slopes_at(spec, plan, function, theta, se)[1]
    if not len(rows := independent(slopes)[0]):
        raise InputError("null restricts nothing: its slope is zero in every free parameter.")
    # A result that the others determine must vanish with them.
    basis = slopes[rows] / abs(slopes[rows]).max(1, keepdims=True)
    shares = np.linalg.lstsq(basis.T, slopes.T)[0].T / abs(slopes[rows]).max(1)
    size = abs(shares) @ abs(value[rows]) + np.nan_to_num(abs(jacobian)) @ abs(theta)
    if (abs(value - shares @ value[rows]) > 1e-7 * size).any():
        raise InputError(
            "Some results of null repeat or contradict the others, and do not vanish with them. "
            "State each restriction once."
        )
    return Equations(spec, plan, function, rows, np.zeros(len(rows)), se)


def entries_read(function: Function, layout: Layout, plan: Plan, theta: np.ndarray) -> np.ndarray:
    """Which free entries each result reads, (m, K), judged at several points."""
    nearby = theta + 1e-3 * irregular_signs(len(theta)) * (abs(theta) + abs(layout.start))
    slopes = [function.expand(point)[1] for point in (theta, nearby, layout.start + 0.0)]
    return ((slopes[0] != 0) | (abs(np.array(slopes)) > 0).any(0)) & ~plan.chart.held


def _as_values(equations: Equations, theta: np.ndarray) -> Values | None:
    """Linear equations that only pin entries need no new program, and may pin one to an edge."""
    spec, plan = equations.spec, equations.base
    pinned = entries_read(equations.function, spec.layout, plan, theta)[equations.rows].any(0)
    if pinned.sum() != len(equations.rows):
        return None
    slopes, values = equations.measure(theta)[1][:, pinned], theta.copy()
    if not np.isfinite(slopes).all() or len(independent(slopes)[0]) < len(slopes):
        return None
    values[pinned] = 0
    values[pinned] = -np.linalg.solve(slopes, equations.measure(values)[0]) + 0.0
    error, slopes_there = equations.measure(values)
    solved = (abs(error) <= 1e-12 * abs(slopes) @ abs(values[pinned])).all()
    if not (solved and np.allclose(slopes_there[:, pinned], slopes, rtol=1e-12, atol=0)):
        return None
    twins = spec.layout.twins
    return _read_values(
        spec, plan, pinned | pinned[twins], np.where(pinned, values, values[twins])
    )[1]


def _check_side(hypothesis: Hypothesis, alternative: str, theta: np.ndarray) -> None:
    if hypothesis.side and hypothesis.df != 1:
        raise InputError(
            f"alternative={alternative!r} needs one restriction, but null has {hypothesis.df}."
        )
    if hypothesis.side and len(hypothesis.inward) == 1:
        stated = hypothesis.stated
        way_in = stated.spec.layout.project(hypothesis.inward[0])
        if hypothesis.side * (stated.measure(theta)[1] @ way_in)[0] < 0:
            raise InputError(f"alternative={alternative!r} lies outside the domain.")
