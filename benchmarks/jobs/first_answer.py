"""The first answer in a new process, imports aside, and the whole of a first analysis."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.timing import Race, Timing, same_fit


def run(quick: bool) -> Iterator[Race]:
    for model in ("gamma",) if quick else ("gamma", "regression"):
        rounds = [
            (in_new_process("jaxmle", model), in_new_process("optimistix", model))
            for _ in range(1 if quick else 3)
        ]
        ours, theirs = zip(*rounds, strict=True)
        agree = same_fit(ours[0]["answer"], theirs[0]["answer"])
        first = median("jaxmle", ours, "first")
        peer = median("optimistix BFGS", theirs, "first")
        yield Race(f"first answer, {model}", first, [peer], agree, target=1)
        whole, alone = median("jaxmle", ours, "whole"), first._replace(name="our first answer")
        yield Race(f"first analysis, {model}", whole, [alone], agree, target=1 / 1.5)


def in_new_process(side: str, model: str) -> dict[str, Any]:
    environment = {n: v for n, v in os.environ.items() if n != "JAX_COMPILATION_CACHE_DIR"}
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process holds most of a GPU
    command = [sys.executable, "-m", "benchmarks.jobs._first_answer", side, model]
    return json.loads(subprocess.check_output(command, env=environment))


def median(name: str, reports: tuple[dict[str, Any], ...], key: str) -> Timing:
    seconds = statistics.median(report[key] for report in reports)
    return Timing(name, seconds, seconds)
