"""Compiles planned passes for a device, owns their tables, and runs them."""
