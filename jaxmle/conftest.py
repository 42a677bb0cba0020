"""The names that the examples in docstrings take for granted."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxmle as jm


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace: dict[str, object]) -> None:
    model = jm.Model(norm.logpdf, {"loc": 0.0, "scale": jm.positive()}, support=jm.real())
    fit = model.fit([1.0, 2.0, 6.0])
    doctest_namespace.update(jm=jm, np=np, jnp=jnp, norm=norm, model=model, fit=fit)
