"""To be written."""

check_identities = None
