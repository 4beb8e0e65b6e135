"""FFTs that write their own kernels."""
