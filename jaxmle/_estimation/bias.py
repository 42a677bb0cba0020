"""To be written."""

correct = None
