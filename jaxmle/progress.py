"""To be written."""

show_progress = None
