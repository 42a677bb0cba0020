"""A fit whose rows are shared among devices, and among processes, equals the closed form."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxmle as jm


def regression(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 2))
    return {"y": x @ [1.0, -2.0] + rng.normal(size=rows), "x": x}


def report(rows, port=None, process=None):
    """What a worker does, with three devices."""
    import jax

    if port is not None:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, process, coordinator_bind_address=address)
    model = jm.Model(
        lambda y, x, beta, sd: norm.logpdf(y, x @ beta, sd),
        {"beta": np.zeros(2), "sd": jm.positive()},
    )
    fit = model.fit(regression(rows), devices=jax.devices())
    print(json.dumps([jax.device_count(), fit.params["beta"].tolist(), fit.se["beta"].tolist()]))


def start(*arguments):
    code = f"from tests.test_shared_rows import report; report{arguments}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE)


def check(workers, rows, devices):
    y, x = regression(rows).values()
    beta, (residual,), *_ = np.linalg.lstsq(x, y)
    se = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * residual / rows)
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    for output in outputs:
        count, *found = json.loads(output.splitlines()[-1])
        assert count == devices
        np.testing.assert_allclose(found, [beta, se], rtol=1e-8)


def test_several_devices():
    check([start(101)], 101, 3)


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    check([start(120_001, port, process) for process in (0, 1)], 120_001, 6)


def test_dependent_rows_cannot_be_shared():
    model = jm.Model(lambda y, mu: norm.logpdf(y, mu).sum(), {"mu": 0.0}, dependent=True)
    with pytest.raises(jm.InputError, match="devices"):
        model.fit([1.0, 2.0], devices=1)
