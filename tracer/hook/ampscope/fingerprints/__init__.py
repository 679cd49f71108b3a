"""Digests of weights, batches and random states, which the analyzers compare between ranks and runs."""
