"""Runs one transform over several devices and ranks.

`route` cuts it into stages, alike on every rank. `schedule` turns those into one rank's commands,
and `execution` runs them. Only `transport` and `mpi` know how a contiguous buffer gets anywhere.
"""
