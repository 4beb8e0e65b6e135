"""Devices: memory, streams, compilers and launches. Nothing here knows what an FFT is."""
