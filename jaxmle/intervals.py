"""To be written."""

confint = None
derive = None
profile = None
region = None
