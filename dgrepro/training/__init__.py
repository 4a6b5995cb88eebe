"""The training loop, evaluation and probes."""
