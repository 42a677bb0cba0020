"""To be written."""

predict = None
residuals = None
