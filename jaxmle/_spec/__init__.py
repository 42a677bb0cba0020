"""What the user declares: domains, parameters, columns and supports."""
