"""To be written."""

simulate = None
sampling_distribution = None
power = None
