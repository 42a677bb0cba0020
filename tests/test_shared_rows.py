"""A fit whose rows are shared among devices, and among processes, equals the closed form."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxmle as jm

SIZES = (101, 120_001)


def regression(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 2))
    return {"y": x @ [1.0, -2.0] + rng.normal(size=rows), "x": x}


def report(port, process):
    """What each of two workers does, with its three devices."""
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, process, coordinator_bind_address=address)
    model = jm.Model(
        lambda y, x, beta, sd: norm.logpdf(y, x @ beta, sd),
        {"beta": np.zeros(2), "sd": jm.positive()},
    )
    assert (jax.local_device_count(), jax.device_count()) == (3, 6)
    choices = zip(SIZES, (jax.local_devices(), jax.devices()), strict=True)
    fits = [model.fit(regression(rows), devices=devices) for rows, devices in choices]
    print(json.dumps([[fit.params["beta"].tolist(), fit.se["beta"].tolist()] for fit in fits]))


def start(port, process):
    code = f"from tests.test_shared_rows import report; report({port}, {process})"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE)


def least_squares(y, x):
    beta, (residual,), *_ = np.linalg.lstsq(x, y)
    return beta, np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * residual / len(y))


@pytest.mark.slow
def test_the_devices_of_one_process_and_of_two():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    workers = [start(port, process) for process in (0, 1)]
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    expected = [least_squares(**regression(rows)) for rows in SIZES]
    for output in outputs:
        np.testing.assert_allclose(json.loads(output.splitlines()[-1]), expected, rtol=1e-8)


def test_dependent_rows_cannot_be_shared():
    model = jm.Model(lambda y, mu: norm.logpdf(y, mu).sum(), {"mu": 0.0}, dependent=True)
    with pytest.raises(jm.InputError, match="devices"):
        model.fit([1.0, 2.0], devices=1)
