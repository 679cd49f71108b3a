"""One adapter for each framework that runs part of the loop by itself."""
