"""A progress bar for work that takes more than a moment."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxmle._simulation.runner import Runner
from jaxmle._spec.errors import InputError

_DELAY = 2.0  # seconds before a bar appears
_shown = True


class _Setting:
    """Puts the earlier setting back, if it is used in a ``with`` statement."""

    def __init__(self, earlier: bool):
        self._earlier = earlier

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        show_progress(self._earlier)

    def __repr__(self) -> str:
        return f"Progress bars are {'on' if _shown else 'off'}."


def show_progress(shown: bool) -> _Setting:
    """Turn progress bars off or on, from now on or for one ``with`` block.

    They are on at first. A bar appears only after two seconds of work, and only in a terminal or a
    notebook.

    >>> with jm.show_progress(False):
    ...     y = model.simulate({"loc": 0.0, "scale": 1.0}, n=3, seed=0)
    """
    global _shown
    if shown not in (True, False):
        raise InputError(f"shown must be True or False, not {shown!r}.")
    setting, _shown = _Setting(_shown), bool(shown)
    return setting


@contextmanager
def running(title: str, devices: Any = None, total: int | None = None) -> Iterator[Runner]:
    """A runner whose work is shown under ``title``. ``total`` counts the lanes of several jobs."""
    if not (_shown and _has_audience()):
        yield Runner(devices)
        return
    from tqdm import tqdm

    with tqdm(desc=title, delay=_DELAY, leave=False, unit="", unit_scale=True) as bar:

        def advance(done: int, of: int) -> None:
            bar.total = total or of
            bar.update(done)

        yield Runner(devices, advance)


def _has_audience() -> bool:
    in_notebook = "ipykernel" in type(sys.stderr).__module__
    return in_notebook or bool(getattr(sys.stderr, "isatty", bool)())
