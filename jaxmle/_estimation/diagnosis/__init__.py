"""The second look at a search that did not end at a regular maximum beyond doubt.

It runs on the host, and asks the solver that is already compiled for more points and profiles.
Nothing here knows a family, and every threshold is in units of the log-likelihood.
"""

from jaxmle._estimation.diagnosis.review import review

__all__ = ["review"]
