"""The value, gradient and Hessian of a sum over rows, at a few operations a row.

The function of one row is taken apart into scalars (`scalars`), and cut where parameters enter
it: one by one, through a linear predictor, or through a look-up. What is left is differentiated
symbolically (`pushing`), and summed in one vectorised loop and a few matrix products (`sums`).
"""

from jaxmle._numerics.rowwise.sums import RowSum, take_apart

__all__ = ["RowSum", "take_apart"]
