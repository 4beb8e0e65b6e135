"""The transforms as PyTorch operators, for calls that PyTorch differentiates, batches or traces.

`calls` turns such a call into an operator of `transforms` or `convolutions`, which `operators`
registers. Nothing here is imported before PyTorch is.
"""
