"""To be written."""

bootstrap = None
information_matrix_test = None
