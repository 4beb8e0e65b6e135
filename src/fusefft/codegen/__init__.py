"""Turns a pass into a kernel, without ever learning which transform it serves."""
