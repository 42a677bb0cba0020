"""The exceptions and the warning that jaxmle raises."""


class InputError(ValueError):
    """An argument, a parameter or a column cannot be used. The message names it.

    >>> try:
    ...     model.fit([])
    ... except jm.InputError as error:
    ...     print(error)
    The data have no rows: 'x' is empty.
    """


class FitError(RuntimeError):
    """A fit with ``on_failure="raise"`` ended with a status other than ``CONVERGED``.

    >>> try:
    ...     model.fit([1.0, 2.0, 6.0], max_steps=1, on_failure="raise")
    ... except jm.FitError as error:
    ...     print(str(error).split(":")[0])
    STALLED
    """


class FitWarning(UserWarning):
    """A fit is not a regular maximum, or a result rests on something that needs a look.

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=jm.FitWarning):
    ...     print(model.fit([1.0, 2.0, 6.0], max_steps=1).status)
    STALLED
    """
