"""Solve Firth's adjusted score equations.

In general they are the gradient of nothing, and their Jacobian needs derivatives of expectations.
So this is Fisher scoring on the declared scale, sped up by Broyden's updates. A step must gain in
the log-likelihood plus the adjustment's integral along it, which keeps far starts from cycling.

A row with extreme covariates has no information at the maximum, and much of it where its
coefficient is small, which can make a second root there. Of two roots, the one with the larger
likelihood times Jeffreys' prior is kept: for canonical parameters, that is what Firth maximises.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy.linalg import norm

from jaxmle._estimation.adjustment import Adjustment, adjustment, coordinates
from jaxmle._estimation.climb import climb
from jaxmle._estimation.estimate import Estimate
from jaxmle._estimation.plan import Chart
from jaxmle._estimation.problem import Problem
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, namespace, while_loop
from jaxmle._numerics.compiling import under_transform
from jaxmle._spec.errors import InputError

_MOST_STEPS = 150
_MOST_CUTS = 15  # steps in a row that a domain cuts short, before the root is taken to be outside
_SOLVED = 1e-9  # in standard errors
_NOISY = 1e-6  # below this, a residual that has stopped shrinking is the quadrature's error
_SHORTEST = 1e-30
_RIVAL_STEPS = 30  # a second search that needs more has started far from any root
_RIVAL_INFORMATION = 4  # times that at the first root; with less, the prior has no peak of its own
_SAME_ROOT = 0.05  # in standard errors


class Point(NamedTuple):
    theta: Array
    u: Array
    axes: Array  # as in Adjustment; the vectors below are in their coordinates
    loglik: Array
    prior: Array  # the logarithm of Jeffreys', up to a constant
    shift: Array
    residual: Array  # the adjusted score


class Search(NamedTuple):
    point: Point
    trial: Array  # the next ``theta``, and in the end the root
    inverse: Array  # Broyden's inverse of minus the Jacobian
    share: Array  # of the full step, that ``trial`` lies at
    from_maximum: Array
    steps: Array = np.int64(0)
    cuts: Array = np.int64(0)
    steep: Array = np.True_  # the residual responded to the last step that could tell
    solved: Array = np.False_
    done: Array = np.False_

    @property
    def leaves_domain(self) -> Array:
        return ~self.solved & (self.cuts > 0)


def solve(
    problem: Problem, theta: Array, u: Array, basis: Array, from_maximum: Array, wanted: Array
) -> Search:
    """Search from ``theta``, which is ``u`` in search coordinates. It can be traced.

    With covariates, a second search from the model's own start then looks for a better root.
    """
    xp, zero = namespace(theta, wanted), np.zeros(len(u))
    own_theta, own = _own_start(problem)
    has_covariates = len(problem.data.sample.columns) > 1

    def attempt(state: tuple[Search, Search, Array]) -> tuple[Search, Search, Array]:
        search, best, first = state
        search = _search(problem, search, best)
        lead = search.point.loglik + search.point.prior - best.point.loglik - best.point.prior
        better = first | (search.solved & (lead > _NOISY))
        best = jax.tree.map(lambda a, b: xp.where(better, a, b)[()], search, best)
        rival = fresh(
            best.point._replace(theta=own_theta, u=own),
            np.False_,
            first & best.solved & has_covariates,
        )
        return rival, best, np.False_

    def fresh(point: Point, from_maximum: Array, wanted: Array) -> Search:
        return Search(point, point.theta, np.eye(len(u)), np.float64(1), from_maximum, done=~wanted)

    point = Point(theta, u, basis, np.float64(0), np.float64(0), zero, zero)
    search = fresh(point, from_maximum, wanted)
    return while_loop(lambda state: ~state[0].done, attempt, (search, search, np.True_))[1]


def _search(problem: Problem, search: Search, known: Search) -> Search:
    """Carry a search to its end, or until it can no longer better a root that is ``known``."""
    advance = problem.spec.likelihood.thorough.program(_advance)

    def iterate(search: Search) -> Search:
        try:
            expected = adjustment(problem, search.trial, search.point.axes)
        except InputError:
            if under_transform() or (search.steps == 0 and not known.solved):
                raise
            unknown = np.full_like(search.point.axes, np.nan)
            expected = Adjustment(unknown, unknown[0], unknown, unknown)
        search = advance(problem.data.sample, problem.plan.chart, search, expected)
        futile = known.solved & _is_futile(search, known.point, expected)
        return search._replace(done=search.done | futile)

    return while_loop(lambda search: ~search.done, iterate, search)


def _is_futile(rival: Search, root: Point, expected: Adjustment) -> Array:
    """Whether a second search has no peak of the prior to start from, or nears the first root."""
    # Its first information is in the axes of that root, where the root's own is the identity.
    level = (expected.information**2).sum(1).max() < _RIVAL_INFORMATION**2
    same = ((rival.trial - root.theta) ** 2 <= _SAME_ROOT**2 * (root.axes**2).sum(1)).all()
    return (level & (rival.steps == 1)) | same | (rival.steps >= _RIVAL_STEPS)


def _own_start(problem: Problem) -> tuple[Array, Array]:
    """The model's own start as ``theta`` and as ``u``, whatever start this fit was given."""
    likelihood, plan = problem.spec.likelihood, problem.plan
    xp = namespace(plan, likelihood.layout.start)
    theta = xp.where(plan.chart.held, plan.chart.values, likelihood.layout.start)
    u = likelihood.program(coordinates)(plan.chart, theta, plan.start)
    xp = namespace(u)
    return theta, xp.where(xp.isfinite(u), u, plan.start)


def residual(problem: Problem, theta: Array, basis: Array) -> Array:
    """The whitened adjusted score."""
    likelihood, expected = problem.spec.likelihood.thorough, adjustment(problem, theta, basis)
    return _point(likelihood, problem.data.sample, theta, theta, expected).residual


def early_stop(problem: Problem, estimate: Estimate, wanted: Array) -> Array:
    """Search coordinates that fit nearly as well as a runaway ``estimate``, and are not far out.

    Far out the information vanishes, so the ascent is retraced only until little is left to gain.
    A start that had little to gain may be far out itself, so the model's own is tried then.
    """
    likelihood, plan, xp = problem.spec.likelihood, problem.plan, namespace(wanted)
    search = (likelihood.thorough if under_transform() else likelihood).program(climb)
    enough = estimate.loglik - plan.free.sum() / 2
    if xp is np and not wanted:
        return plan.start
    own = _own_start(problem)[1]

    def retrace(state: tuple[Array, ...]) -> tuple[Array, ...]:
        start, steps, best, _ = state
        summit = search(problem.data.sample, plan._replace(start=start, max_steps=steps))
        reached = summit.value >= enough
        suspect = reached & (steps == 0) & (start != own).any()
        going = (suspect | ~reached) & (steps < estimate.steps + _MOST_STEPS)
        best = xp.where(reached, summit.u, best)
        return xp.where(suspect, own, start), steps + ~suspect + steps // 4, best, going

    return while_loop(
        lambda state: state[3], retrace, (plan.start, np.int64(0), plan.start, wanted)
    )[2]


def _point(
    likelihood: Likelihood, sample: Sample, theta: Array, u: Array, expected: Adjustment
) -> Point:
    axes, shift = expected.axes, expected.shift
    straight = derivatives.along(theta, axes)
    loglik, score = derivatives.value_and_score(likelihood, sample, *straight)
    return Point(
        theta, u, axes, loglik, -jnp.log(jnp.diag(expected.factor)).sum(), shift, score + shift
    )


def _advance(
    likelihood: Likelihood, sample: Sample, chart: Chart, search: Search, expected: Adjustment
) -> Search:
    """Take or refuse the trial point, and choose the next."""
    old, first = search.point, search.steps == 0
    u = coordinates(likelihood, chart, search.trial, old.u)
    new = _point(likelihood, sample, search.trial, u, expected)
    new = new._replace(prior=old.prior + new.prior)  # as each factor is in the axes before it
    step = search.share * search.inverse @ old.residual
    to_new_axes = expected.factor.T @ expected.information
    usable = jnp.isfinite(new.loglik + new.residual.sum())
    taken = usable & (first | _gains(old, new, step, to_new_axes @ step))
    point = jax.tree.map(lambda a, b: jnp.where(taken, a, b), new, old)

    inverse = jnp.where(taken, _updated(search.inverse, step, old, new), search.inverse)
    # A maximum's axes whiten its observed information, which is nearer the Jacobian.
    inverse = jnp.where(first & search.from_maximum, to_new_axes @ to_new_axes.T, inverse)
    share = jnp.where(taken, 1, search.share / 2)
    share, trial, cut = _shorten(likelihood, sample, chart, point, inverse @ point.residual, share)
    steps, cuts = search.steps + 1, jnp.where(cut, search.cuts + 1, search.cuts * ~taken)

    # On the way to an edge or to infinity, the residual fades too. But then it hardly responds
    # to a step, or the information never comes to rest.
    measurable = taken & (norm(step) > 100 * _NOISY)
    steep = norm(old.residual - new.residual) > 1e-3 * norm(step)
    steep = jnp.where(measurable, steep, search.steep)
    at_rest = (abs(jnp.diag(expected.factor) - 1) < 0.01).all() & (search.cuts == 0) & ~cut
    faded = taken & _is_negligible(norm(new.residual), norm(old.residual))
    solved = faded & steep & at_rest
    spent = (steps >= _MOST_STEPS) | (cuts >= _MOST_CUTS) | ~(share > _SHORTEST)
    done = solved | spent | (faded & ~steep) | (first & ~usable)
    return Search(
        point, trial, inverse, share, search.from_maximum, steps, cuts, steep, solved, done
    )


def _is_negligible(size: Array, before: Array) -> Array:
    """Whether one more step, at the rate so far, leaves nothing of a residual of this ``size``."""
    return (size**2 <= _SOLVED * before) | ((size < _NOISY) & (size > before / 2))


def _gains(old: Point, new: Point, step: Array, same_step: Array) -> Array:
    """Whether the step gained a fair part of what it promised, the adjustment by a trapezoid."""
    gain = new.loglik - old.loglik + (old.shift @ step + new.shift @ same_step) / 2
    return gain >= 0.1 * old.residual @ step - 1e-11 * (1 + abs(old.loglik))


def _updated(inverse: Array, step: Array, old: Point, new: Point) -> Array:
    """Broyden's update; or plain scoring afresh, where a secant would mislead."""
    foretold = inverse @ (old.residual - new.residual)
    agreement = step @ foretold
    inverse = inverse + jnp.outer(step - foretold, step @ inverse) / agreement
    ascends = new.residual @ inverse @ new.residual > 0
    sound = (agreement > 0.01 * step @ step) & (step @ step < 1) & ascends
    return jnp.where(sound, inverse, jnp.eye(len(step)))


def _shorten(
    likelihood: Likelihood, sample: Sample, chart: Chart, point: Point, step: Array, share: Array
) -> tuple[Array, Array, Array]:
    """Halve a step until it is worth an expectation. Also whether a domain cut it short."""
    move, slope = point.axes @ step, point.shift @ step

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        share = state[0] / 2
        theta = point.theta + share * move
        inside = jnp.isfinite(coordinates(likelihood, chart, theta, point.u)).all()
        gain = likelihood.total(theta, sample) - point.loglik + share * slope
        return share, state[1] | ~inside, ~(inside & (gain > -1)) & (share > _SHORTEST)

    share, cut, _ = jax.lax.while_loop(lambda state: state[2], halve, (2.0 * share, False, True))
    return share, point.theta + share * move, cut
