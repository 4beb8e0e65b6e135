"""Defines the language of kernels: scalar expressions, complex pairs and statements."""
