"""To be written."""

compare = None
