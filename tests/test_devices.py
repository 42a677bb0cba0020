"""Several devices, and several processes, give the results of one device."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = """
import sys
import jax
if len(sys.argv) > 2:
    address, rank = sys.argv[2], int(sys.argv[3])
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
import numpy as np
from tests.test_devices import results
np.savez(sys.argv[1], *results(jax.devices()))
"""


def results(devices):
    import jaxmle as jm
    from tests.cases.simulated import AR1

    options = {"n": 50, "reps": range(3, 5004), "seed": 0, "devices": devices}
    study = jm.sampling_distribution(AR1, {"phi": 0.5}, **options)
    check = jm.check_identities(AR1, {"phi": 0.5}, **options)
    return study.estimates["phi"], study.se["phi"], study.status, check.score_cov


def start(devices, *arguments):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-c", SCRIPT, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | settings, cwd=Path(__file__).parents[1])


def assert_same_as_one_device(processes, files):
    try:
        assert [process.wait(600) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    for file in files:
        for theirs, ours in zip(np.load(file).values(), results(None), strict=True):
            np.testing.assert_allclose(theirs, ours, rtol=1e-12)


@pytest.mark.slow
def test_three_devices(tmp_path):
    assert_same_as_one_device([start(3, tmp_path / "a.npz")], [tmp_path / "a.npz"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="JAX has no CPU collectives there")
def test_two_processes_with_two_devices_each(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    files = [tmp_path / "a.npz", tmp_path / "b.npz"]
    assert_same_as_one_device([start(2, f, address, i) for i, f in enumerate(files)], files)
