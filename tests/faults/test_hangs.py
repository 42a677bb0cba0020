"""Batches of matrix factorisations finish. A deadlock ignores Ctrl-C, so each gets a process."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import jaxmle as jm
from jaxmle._numerics.compiling import Program


def bivariate_normal():
    return jm.Model(
        lambda y, mean, cov: stats.multivariate_normal.logpdf(y, mean, cov),
        {"mean": np.zeros(2), "cov": jm.covariance(init=np.eye(2))},
    )


def fits_under_your_own_vmap():
    y, model = np.random.default_rng(0).normal(size=(1000, 60, 2)), bivariate_normal()
    covariances = jax.jit(
        jax.vmap(jax.value_and_grad(lambda y: model.fit({"y": y}).params["cov"][0, 1]))
    )
    value, slopes = covariances(y)
    centred = y - y.mean(1, keepdims=True)
    assert_allclose(value, centred.prod(2).mean(1), atol=1e-8)
    assert_allclose(slopes, centred[..., ::-1] / 60, atol=1e-8)


def bootstrap_of_a_bivariate_normal():
    y = np.random.default_rng(0).normal(size=(60, 2)) @ [[1, 0.6], [0, 0.8]]
    boot = bivariate_normal().fit({"y": y}).bootstrap(reps=2000, seed=0)
    assert_allclose(boot.se["mean"], y.std(0) / np.sqrt(60), rtol=0.06)


def factorisations_side_by_side():
    """One program is enough to deadlock, since XLA runs its independent operations at once."""

    def log_determinants(xp, a):
        triangles = xp.linalg.cholesky(a), xp.linalg.qr(a)[1]
        roots, diagonal = (abs(xp.diagonal(each, 0, -2, -1)) for each in triangles)
        spectra = xp.linalg.eigvalsh(a), xp.linalg.svd(a)[1], abs(xp.linalg.eigvals(a))
        logs = [xp.log(each).sum(-1) for each in (roots**2, diagonal, *spectra)]
        return xp.stack([*logs, -xp.linalg.slogdet(xp.linalg.solve(a, xp.eye(6)))[1]])

    x = np.random.default_rng(0).normal(size=(3, 701, 6, 9))
    matrices = x @ x.swapaxes(-1, -2)
    in_a_loop = Program(lambda a: jax.lax.map(lambda b: log_determinants(jnp, b), a))
    expected = np.linalg.slogdet(matrices)[1][:, None].repeat(6, axis=1)
    for _ in range(10):
        assert_allclose(in_a_loop(matrices), expected, atol=1e-9)


@pytest.mark.slow
def test_guarded_factorisations_keep_their_derivatives():
    def summary(a):
        pivoted = jax.scipy.linalg.lu_factor(a)[0]
        return (
            jnp.linalg.solve(a, jnp.linalg.cholesky(a)).sum()
            + jnp.linalg.eigvalsh(a)[0]
            + pivoted.sum()
        )

    x = np.random.default_rng(0).normal(size=(5, 2, 4))
    ours, plain = (jax.jit(jax.vmap(jax.hessian(fn))) for fn in (Program(summary), summary))
    assert_allclose(ours(x @ x.swapaxes(1, 2)), plain(x @ x.swapaxes(1, 2)), atol=1e-9)


@pytest.mark.parametrize(
    "job",
    [
        bootstrap_of_a_bivariate_normal,
        pytest.param(fits_under_your_own_vmap, marks=pytest.mark.slow),
        factorisations_side_by_side,
    ],
)
def test_it_finishes(job):
    code = f"from {__name__} import {job.__name__} as job; job()"
    subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True, timeout=300
    )
