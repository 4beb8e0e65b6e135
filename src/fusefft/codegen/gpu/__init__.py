"""Generates kernels for devices that run blocks of threads with memory on chip."""
