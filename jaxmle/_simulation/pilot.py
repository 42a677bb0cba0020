"""Make a test on a few replicates, one at a time, so that its power is refused where it is."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from jaxmle._estimation.problem import Solution
from jaxmle._estimation.solve import solve
from jaxmle._inference import testing
from jaxmle._inference.evidence import is_regular
from jaxmle._inference.hypothesis import Hypothesis
from jaxmle._inference.restriction import Values
from jaxmle._simulation.chunk import Chunk
from jaxmle._simulation.draws import Drawn
from jaxmle._simulation.refit import Recipe
from jaxmle._simulation.runner import Runner
from jaxmle._spec.errors import InputError

PILOT_REPS = 40
_REFUSALS = 12  # in a row, which a reason that lies in half of the samples gives once in 4,000

_TESTS: dict[str, Any] = {
    "lr": partial(testing.likelihood_ratio, df=None, simulated=False),
    "wald": testing.wald,
    "score": testing.score,
}


def needs_pilot(test: str, hypothesis: Hypothesis) -> bool:
    """Whether a batch could miss a reason to refuse. The status of a plain null fit shows all."""
    return (
        test == "wald" or not isinstance(hypothesis.imposed, Values) or len(hypothesis.inward) > 0
    )


class Pilot(NamedTuple):
    """A test as the user stated it, and the replicates to try it on."""

    test: str
    null: Any
    alternative: str
    recipe: Recipe
    source: Drawn
    numbers: range

    def run(self, runner: Runner) -> None:
        """Raise the test's refusal, unless it accepts some replicate or none has a regular fit."""
        width = self.recipe.width(runner, self.source.rows)
        own = runner.collect(lambda lanes: self.source.chunk(lanes).own, self.numbers, width)
        fits = map(partial(self._fit, Chunk(self.source.shared, own)), range(len(self.numbers)))
        refusals: list[InputError] = []
        for fit in (fit for fit in fits if fit is not None and is_regular(fit.estimate)):
            try:
                _TESTS[self.test](fit, self.null, self.alternative)
                return
            except InputError as refusal:
                refusals.append(refusal)
            if len(refusals) == _REFUSALS:
                break
        if refusals:
            raise InputError(
                f"The test refuses such samples, so it has no power. {refusals[0]}"
            ) from refusals[0]

    def _fit(self, chunk: Chunk, lane: int) -> Solution | None:
        with suppress(InputError):  # these data alone are impossible at the start
            return solve(self.recipe.problem(chunk.table(lane)), self.recipe.starts)
        return None
