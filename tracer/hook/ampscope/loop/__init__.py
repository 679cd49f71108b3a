"""The calls of a training loop: its batches, passes, updates and pauses."""
