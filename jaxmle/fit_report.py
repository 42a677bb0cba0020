"""To be written."""

summary = None
to_frame = None
plot = None
