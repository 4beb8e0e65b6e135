"""Generates a CPU kernel: routines of vector loops, which are called in turn for each tile."""
