"""Compiled graphs and CUDA graphs, whose operators run without their Python."""
