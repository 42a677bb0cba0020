"""Check that Var[score] = −E[Hessian], without which the expected information gives no errors."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmle._estimation.kink_curvature import has_response_breaks
from jaxmle._estimation.maximise import covariates
from jaxmle._estimation.problem import Problem
from jaxmle._likelihood.density import Density
from jaxmle._likelihood.law import Law
from jaxmle._likelihood.law.sampled import SampledLaw
from jaxmle._likelihood.likelihood import Likelihood, Sample
from jaxmle._numerics.arrays import Array, is_traced
from jaxmle._spec.errors import InputError
from jaxmle._spec.schema import Columns

_MATERIAL = 0.05  # of the information: a smaller gap moves no standard error by more than 2.5%
_SIGNIFICANT = 6  # Monte Carlo errors, which chance does not reach in any number of fits
_ROUGH = 1e-3  # the relative error up to which an integral can show a material gap


class NoIdentity(InputError):
    """The model's draws do not meet the information identity."""


def require_identity(problem: Problem, theta: Array, root: Array) -> Array:
    """Refuse a model that fails the identity at ``theta``. The result is 1, or under a trace NaN.

    A smooth density whose mass is 1 meets it. A sampler's need not be the density of its draws, as
    a composite likelihood is not; and an end of the support may move.
    """
    spec, sample = problem.spec, problem.data.sample
    kinked = has_response_breaks(spec.likelihood, lambda: sample.columns)
    if not (kinked or spec.law.simulated or spec.admission.moves):
        return 1.0
    fails = spec.likelihood.program(_fails, spec.law, kinked)(sample, theta, root)
    if not is_traced(fails) and fails:
        raise NoIdentity(
            'The "expected" covariance needs Var[score] = -E[Hessian], which this model fails: '
            "logpdf is not the density of its own draws, or an end of the support moves. See "
            'jm.check_identities, and use the "sandwich" covariance or a bootstrap.'
        )
    return jnp.where(fails, np.nan, 1.0) if is_traced(fails) else 1.0


def _fails(
    likelihood: Likelihood, law: Law, kinked: bool, sample: Sample, theta: Array, root: Array
) -> Array:
    sample, theta, root = jax.lax.stop_gradient((sample, theta, root))
    # As for the information, a failed lane's NaN must not hold up the quadrature of its batch.
    theta = jnp.where(jnp.isfinite(root).all(), theta, likelihood.layout.start)
    terms = Partial(partial(_gap_terms, likelihood.density.thorough), jnp.nan_to_num(root))
    columns, weights = covariates(likelihood, sample)
    (gap, squares), error = law.traced_expect(terms, theta, columns, weights)
    if isinstance(law, SampledLaw):
        units = 1 if likelihood.density.dependent else weights.sum()
        doubt = _SIGNIFICANT * jnp.sqrt(units * squares / law.traced_draws(len(weights)))
    else:
        doubt = jnp.where(error < _ROUGH, 0, jnp.inf)
    # A Hessian lacks the curvature that lies in a kink, so there the variance is rightly greater.
    if kinked:
        return (-gap > _MATERIAL + doubt).diagonal().any()
    return (abs(gap) > _MATERIAL + doubt).any()


def _gap_terms(density: Density, root: Array, theta: Array, row: Columns) -> tuple[Array, Array]:
    """score scoreᵀ + Hessian along the columns of ``root``, and its square."""

    def slope(v: Array) -> tuple[Array, Array]:
        score = jax.grad(lambda v: density.joint(theta + root @ v, row))(v)
        return score, score

    hessian, score = jax.jacfwd(slope, has_aux=True)(jnp.zeros(root.shape[1]))
    gap = jnp.outer(score, score) + hessian
    return gap, gap**2
