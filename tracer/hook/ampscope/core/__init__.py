"""What every room uses: probes and their patching, NVTX, the state of the job, and the readback."""
