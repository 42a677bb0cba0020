"""The score identities by Monte Carlo, against NumPy with scores and Hessians derived by hand."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import digamma, expit, polygamma

import jaxmle as jm
from benchmarks.jobs._families import BETA, GAMMA, LINEAR, LOGIT, Family, covariates
from benchmarks.timing import Race, Side, race

Moments = tuple[np.ndarray, np.ndarray]
"""Each replicate's score, and the mean of minus the Hessian."""


def gamma(rng: np.random.Generator, x: np.ndarray, reps: int) -> Moments:
    (shape, rate), n = GAMMA.theta, len(x)
    y = rng.gamma(shape, 1 / rate, (reps, n))
    scores = [n * (np.log(rate) - digamma(shape)) + np.log(y).sum(1), n * shape / rate - y.sum(1)]
    information = [[polygamma(1, shape), -1 / rate], [-1 / rate, shape / rate**2]]
    return np.column_stack(scores), n * np.array(information)


def linear(rng: np.random.Generator, x: np.ndarray, reps: int) -> Moments:
    sigma, n = LINEAR.truth["sigma"], len(x)
    residuals = rng.normal(x @ BETA, sigma, (reps, n)) - x @ BETA
    slopes, squares = residuals @ x / sigma**2, np.einsum("rn,rn->r", residuals, residuals)
    mixed = 2 * slopes.mean(0)[:, None] / sigma
    corner = 3 * squares.mean() / sigma**4 - n / sigma**2
    information = np.block([[x.T @ x / sigma**2, mixed], [mixed.T, corner]])
    return np.column_stack([slopes, squares / sigma**3 - n / sigma]), information


def logit(rng: np.random.Generator, x: np.ndarray, reps: int) -> Moments:
    p = expit(x @ BETA)
    return ((rng.random((reps, len(x))) < p) - p) @ x, (x.T * p * (1 - p)) @ x


def run(quick: bool) -> Iterator[Race]:
    jobs = [(GAMMA, gamma), (LINEAR, linear), (LOGIT, logit)]
    for family, by_hand in jobs[:1] if quick else jobs:
        for reps in (10_000,) if quick else (10_000, 200_000):
            yield _race(family, by_hand, covariates(100), reps)


def _race(family: Family, by_hand: Callable[..., Moments], x: np.ndarray, reps: int) -> Race:
    def ours() -> Any:
        check = jm.check_identities(family.model, family.truth, reps=reps, **family.design(x))
        return check.mean_score, check.score_cov, check.mean_information

    def theirs() -> Any:
        scores, information = by_hand(np.random.default_rng(0), x, reps)
        return scores.mean(0), np.cov(scores.T), information

    def agree(one: Any, other: Any) -> bool:
        unit = np.sqrt(np.diag(other[2]))
        scales = unit, np.outer(unit, unit), np.outer(unit, unit)
        gaps = (abs(a - b) / scale for a, b, scale in zip(one, other, scales, strict=True))
        return all(gap.max() < 8 / np.sqrt(reps) for gap in gaps)

    job = f"identities, {family.name}, {reps:,} × {len(x)}"
    peer = Side("NumPy by hand", theirs, reps)
    return race(job, Side("jaxmle", ours, reps), [peer], agree=agree, target=2)
