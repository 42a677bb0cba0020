"""To be written."""

fit_many = None
