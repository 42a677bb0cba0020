"""Turn the cases' plain descriptions into models and fits, each made once in a test run."""

import json
from functools import cache
from pathlib import Path

import numpy as np

import jaxmle as jm

EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())


def domain(constraint, start):
    if constraint is None:
        return start
    if isinstance(constraint, tuple):
        return jm.interval(*constraint, init=start)
    return getattr(jm, constraint)(init=start)


def support(kind):
    if isinstance(kind, tuple):
        return jm.integers(0, kind[1] - 1)
    known = {"real": jm.real(), "positive": jm.positive(), "unit": jm.unit()}
    return (known | {"binary": jm.integers(0, 1), "count": jm.integers()}).get(kind)


def model_of(case, **options):
    params = {name: domain(case.constraints.get(name), v) for name, v in case.start.items()}
    options.setdefault("support", support(getattr(case, "support", None)))
    return jm.Model(case.logpdf, params, **options)


@cache
def reference(name):
    """The case, its model, its fit with default settings, and R's answers."""
    from tests.cases.reference import CASES

    case = next(case for case in CASES if case.name == name)
    model = model_of(case)
    return case, model, model.fit(case.data(), freq_weights=case.weights), EXPECTED[name]


def flat(by_name):
    """Values by name as one vector, in the order of the labels."""
    return np.concatenate([np.ravel(value) for value in by_name.values()])
