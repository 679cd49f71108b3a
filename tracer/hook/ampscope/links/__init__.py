"""`python -m ampscope.links` times the links between a job's hosts. docs/network.md describes it."""
