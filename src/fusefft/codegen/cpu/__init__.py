"""A pass as a program for a CPU: routines of vector loops, called in turn for each tile."""
