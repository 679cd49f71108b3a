"""The sizes of the jobs, from which the tests work out what must be sent."""

WIDTH, HIDDEN, OUTPUTS, BLOCKS = 32, 64, 8, 8
BATCH, CHUNKS = 16, 4
STEPS, PROFILED_STEPS = 8, 3
