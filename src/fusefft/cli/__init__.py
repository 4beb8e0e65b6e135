"""Implements the command line. A command's module has `add_arguments` and `run`."""
