"""The transforms as PyTorch operators, for calls that PyTorch differentiates, batches or traces.

`watching` tells such calls from plain ones. `calls` turns one into an operator of `transforms` or
`convolutions`, which `operators` registers and `kernels` runs. Nothing here is imported before
PyTorch is.
"""
