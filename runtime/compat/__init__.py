"""PopTorch's ways, as a thin layer over the executor."""
