"""Runs a function on stand-ins for its arrays, which answer NumPy and build a graph."""
