"""Annotates a PyTorch job for `ampscope record` and nsys."""
