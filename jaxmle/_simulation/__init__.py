"""The draw-then-fit engine and the studies that run on it."""
