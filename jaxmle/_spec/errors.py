"""The exceptions and the warning that jaxmle raises."""


class InputError(ValueError):
    """An argument, a parameter or a column cannot be used. The message names it."""


class FitError(RuntimeError):
    """A fit with ``on_failure="raise"`` ended with a status other than ``CONVERGED``."""


class FitWarning(UserWarning):
    """A fit is not a regular maximum, or a result rests on something that needs a look."""
