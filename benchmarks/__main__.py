"""Run benchmarks on the devices that JAX finds: ``python -m benchmarks [job ...] [--quick]``."""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from benchmarks import jobs
from benchmarks.timing import Race

JOBS = [job.name for job in pkgutil.iter_modules(jobs.__path__) if not job.name.startswith("_")]
PACKAGES = ("jaxmle", "jax", "numpy", "iminuit", "numba", "optimistix", "statsmodels", "glum")
ROW = "{:<44} {:<20} {:>9} {:>9} {:>9} {:>9} {:>7} {:>6}  {}"
HEADINGS = ("job", "fastest peer", "our first", "its first", "our warm", "its warm", "ratio")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small sizes, whose times mean little")
    parser.add_argument("--json", type=Path, default=Path("benchmark-results.json"))
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"unknown jobs {sorted(unknown)}; choose from {JOBS}")
    setting, races = machine(), []
    print(*(f"{name}: {value}" for name, value in setting.items()), sep="\n")
    print(ROW.format(*HEADINGS, "goal", "answers"))
    for job in options.jobs or JOBS:
        for result in importlib.import_module(f"benchmarks.jobs.{job}").run(options.quick):
            print(as_row(result), flush=True)
            races.append(result)
    results = {**setting, "quick": options.quick, "races": list(map(as_record, races))}
    options.json.write_text(json.dumps(results, indent=1))
    return not all(result.agree for result in races)


def machine() -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "devices": [device.device_kind for device in jax.devices()],
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
    }


def as_row(result: Race) -> str:
    ours, peer = result.ours, result.best_peer
    times = map(duration, (ours.first, peer.first, ours.warm, peer.warm))
    goal = f"{result.target:.3g}x" if result.target else ""
    verdict = "agree" if result.agree else "DIFFER"
    return ROW.format(result.job, peer.name, *times, f"{result.ratio:.2f}x", goal, verdict)


def as_record(result: Race) -> dict[str, Any]:
    timings = {"ours": result.ours._asdict(), "peers": [peer._asdict() for peer in result.peers]}
    return result._asdict() | timings | {"ratio": result.ratio}


def duration(seconds: float) -> str:
    unit, size = next(
        (pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= pair[1]), ("µs", 1e-6)
    )
    return f"{seconds / size:.3g} {unit}"


if __name__ == "__main__":
    sys.exit(main())
