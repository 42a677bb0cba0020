"""To be written."""

lr_test = None
wald_test = None
score_test = None
