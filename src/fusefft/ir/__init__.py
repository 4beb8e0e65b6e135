"""The language kernels are written in: scalar expressions, complex pairs and statements."""
