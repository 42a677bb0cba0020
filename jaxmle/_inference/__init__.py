"""The delta method, tests and profiles."""
