"""Proof on the user's own machine: the accuracy suite, the device doctor and the benchmark."""
