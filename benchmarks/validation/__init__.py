"""Long checks of correctness. Each module runs by itself."""
