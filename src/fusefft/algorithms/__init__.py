"""Expresses each FFT algorithm as operations, one to a file. The planner chooses among them."""
