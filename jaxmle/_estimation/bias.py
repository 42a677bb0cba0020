"""Remove the first-order bias of an estimate: Cox and Snell's way, or Firth's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._estimation import firth
from jaxmle._estimation.adjustment import QUADRATURE_TOLERANCE, adjustment, coordinates
from jaxmle._estimation.climb import through_chart
from jaxmle._estimation.estimate import Estimate, Finding, Status
from jaxmle._estimation.maximise import forms_no_matrix
from jaxmle._estimation.message import describe
from jaxmle._estimation.plan import Chart, Plan
from jaxmle._estimation.problem import Problem, Solution
from jaxmle._likelihood import derivatives
from jaxmle._likelihood.law.quadrature import QuadratureLaw
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, namespace
from jaxmle._numerics.compiling import under_transform
from jaxmle._numerics.linalg import restrict, whitener
from jaxmle._spec.errors import InputError

# A variance this many times the expected one comes from an information that is all but singular.
_WORST_RATIO = 1e3


class _Corrected(NamedTuple):
    u: Array
    axes: Array  # whiten the expected information
    found: Array
    steps: Array


def check(problem: Problem) -> None:
    """Refuse a correction that no data could have."""
    spec, role = problem.spec, f"bias={problem.options.bias!r}"
    if problem.options.bias is None:
        return
    spec.likelihood.require_independent_rows(role)
    if problem.data.has_sampling_weights:
        raise InputError(
            f"{role} cannot be used with prob_weights: the bias then depends on the sampling "
            "design, which the model does not describe."
        )
    if forms_no_matrix(problem):
        raise InputError(f"{role} needs the information matrix, so covariance cannot be None.")
    if not isinstance(spec.law, QuadratureLaw):
        raise InputError(
            f"{role} takes exact expectations over a scalar response, so it needs a Model with "
            "support=, such as jm.real(), jm.positive() or jm.integers()."
        )


def correct(problem: Problem, estimate: Estimate) -> Estimate:
    """The estimate at the corrected point.

    A refusal is an InputError. Under a transform, it is NaN and a status that counts as failed.
    """
    check(problem)
    if under_transform():
        return problem.spec.likelihood.program(_correct)(problem, estimate)
    refusal, status = f"bias={problem.options.bias!r} cannot be applied.", Status(estimate.status)
    if _eligible(problem, estimate):
        try:
            return _correct(problem.spec.likelihood, problem, estimate)
        except InputError as error:
            refusal = f"{refusal} {error}"
            if status in (Status.CONVERGED, Status.DIVERGED):
                raise InputError(refusal) from None
    diagnosis = describe(estimate, problem.spec.layout.labels)
    raise InputError(f"{refusal} The uncorrected fit is {status}, not regular. {diagnosis}")


def covariance_name(solution: Solution) -> str | None:
    """The kind of a concrete fit's covariance, allowing for what stands in at a corrected point."""
    problem, estimate = solution.problem, solution.estimate
    if problem.options.bias is None or problem.options.covariance != "observed":
        return problem.options.covariance
    if np.ndim(estimate.status):
        return "observed (expected where that is not positive)"
    if estimate.status != Status.CONVERGED:
        return "observed"
    # Concluding again, along the axes that were chosen, makes the same choice with no new program.
    again = _Corrected(estimate.u, estimate.root, np.True_, np.int64(0))
    known = problem.data.sample, problem.plan.chart, estimate
    concave = derivatives.soundly(problem.spec.likelihood, _conclude, *known, again)[1]
    return "observed" if concave else "expected"


def _eligible(problem: Problem, estimate: Estimate) -> Array:
    """Firth's equations need no maximum, and their root is checked in its own right."""
    status = estimate.status
    regular = status == int(Status.CONVERGED)
    if problem.options.bias != "firth":
        return regular
    irregular = (status == int(Status.BOUNDARY)) | (status == int(Status.NONREGULAR))
    irregular |= (estimate.findings == int(Finding.UNBOUNDED)).any()
    cut_short = (status == int(Status.STALLED)) & (estimate.steps >= problem.plan.max_steps)
    return regular | ~(irregular | cut_short)


def _correct(likelihood: Likelihood, problem: Problem, estimate: Estimate) -> Estimate:
    method = _firth if problem.options.bias == "firth" else _cox_snell
    known = problem.data.sample, problem.plan.chart, estimate
    return derivatives.soundly(likelihood, _conclude, *known, method(problem, estimate))[0]


def _cox_snell(problem: Problem, estimate: Estimate) -> _Corrected:
    likelihood, size = problem.spec.likelihood, len(estimate.u)
    given, maximum = _constant((problem, estimate))
    theta, _, basis = _start(given, maximum, problem.plan.start)
    axes, shift, *_ = adjustment(given, theta, basis)
    move = axes @ shift
    if under_transform():

        def equations(both: Array) -> Array:
            expected = adjustment(problem, both[:size], basis)
            return both - jnp.append(estimate.theta, expected.axes @ expected.shift)

        theta, move = _as_root(equations, jnp.append(theta, move)).reshape(2, size)
    to_search_scale = partial(likelihood.program(coordinates), problem.plan.chart)
    u = to_search_scale(theta + move, estimate.u)
    # A point within the quadrature's error of an edge is on it.
    beyond = to_search_scale(theta + (1 + QUADRATURE_TOLERANCE) * move, estimate.u)
    inside = namespace(beyond).isfinite(beyond)
    if not (under_transform() or inside.all()):
        raise InputError(_outside(problem, theta + move, ~inside))
    return _Corrected(u, axes, inside.all() & _eligible(problem, estimate), np.int64(0))


def _firth(problem: Problem, estimate: Estimate) -> _Corrected:
    given, maximum = _constant((problem, estimate))
    eligible, regular = _eligible(given, maximum), maximum.status == int(Status.CONVERGED)
    nearer = firth.early_stop(given, maximum, eligible & ~regular)
    search = firth.solve(given, *_start(given, maximum, nearer), regular, eligible)
    theta, u, axes = search.point[:3]
    to_search_scale = partial(problem.spec.likelihood.program(coordinates), given.plan.chart)
    end = to_search_scale(search.trial, u)
    if under_transform():

        def equations(u: Array) -> Array:
            theta = problem.plan.chart.theta(problem.spec.layout, u)
            return jnp.where(axes.any(0), firth.residual(problem, theta, axes), u - end)

        return _Corrected(_as_root(equations, end), axes, search.solved, search.steps)
    if search.leaves_domain:
        aim = theta + (search.trial - theta) / search.share
        raise InputError(_outside(problem, aim, ~np.isfinite(to_search_scale(aim, u))))
    if not search.solved:
        raise InputError(
            f"In {search.steps} steps, no root of the adjusted score was found in the domain. "
            "The sample may be too small for the model; try another scale for the parameters."
        )
    return _Corrected(end, axes, search.solved, search.steps)


def _start(problem: Problem, estimate: Estimate, spare: Array) -> tuple[Array, Array, Array]:
    """``theta``, ``u`` and the free directions: at a regular maximum, or else at ``spare``."""
    regular = estimate.status == int(Status.CONVERGED)
    maximum = estimate.theta, estimate.u, estimate.root
    if not under_transform() and regular:
        return maximum
    xp, other = namespace(regular), problem.spec.likelihood.program(_frame)(problem.plan, spare)
    return _constant(jax.tree.map(partial(xp.where, regular), maximum, other))


def _frame(likelihood: Likelihood, plan: Plan, u: Array) -> tuple[Array, Array, Array]:
    to_theta = partial(plan.chart.theta, likelihood.layout)
    theta, basis = through_chart(to_theta, u, jnp.diag(plan.free * 1.0))
    return theta, u, basis


def _conclude(
    likelihood: Likelihood, sample: Sample, chart: Chart, estimate: Estimate, corrected: _Corrected
) -> tuple[Estimate, Array]:
    """The estimate, and whether its root is that of the observed information.

    The score is not zero here, so that information is taken along straight axes.
    """
    u, axes, found, steps = corrected
    theta = chart.theta(likelihood.layout, u)
    straight, origin = derivatives.along(theta, axes)
    local = derivatives.expansion(likelihood, sample, straight)(origin)
    factor = whitener(restrict(local.curvature, axes.any(0)))
    # Away from its maximum a likelihood need not be concave. The expected information stands in.
    concave = ((factor**2).sum(1) < _WORST_RATIO).all()
    root = jnp.where(concave, axes @ factor, axes)
    found &= jnp.isfinite(local.value + local.curvature.sum())
    failure = jnp.where(
        estimate.status < int(Status.DIVERGED), int(Status.STALLED), estimate.status
    )
    spoil = jnp.where(found, 1, jnp.nan)
    concluded = Estimate(
        theta=theta * spoil,
        u=u * spoil,
        root=root * spoil,
        loglik=local.value * spoil,
        status=jnp.where(found, int(Status.CONVERGED), failure),
        steps=estimate.steps + steps,
        findings=jnp.full(len(u), jnp.where(found, int(Finding.NONE), int(Finding.UNCORRECTED))),
        drift=jnp.zeros(len(u)),
    )
    return concluded, concave


def _outside(problem: Problem, theta: Array, concerned: Array) -> str:
    layout = problem.spec.layout
    values = [f"{layout.labels[i]} to {theta[i]:.4g}" for i in np.flatnonzero(concerned)]
    return (
        f"The correction leaves the domain: it moves {', '.join(values) or 'an entry to an edge'}. "
        "The sample is too small for it on this scale; declare the parameter on an unbounded "
        "one, such as its logarithm."
    )


def _constant(tree: Array) -> Array:
    return jax.lax.stop_gradient(tree) if under_transform() else tree


def _as_root(equations: Callable[[Array], Array], root: Array) -> Array:
    """``root``, with the derivatives that it has as a solution of ``equations``.

    Quadrature has derivatives only in forward mode. Taking them here lets ``jax.grad`` through.
    """

    def tangent_solve(linear: Callable[[Array], Array], change: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros_like(root)), change)

    return jax.lax.custom_root(equations, root, lambda _, known: known, tangent_solve)
