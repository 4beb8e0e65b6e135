"""Turns kernels into text."""
