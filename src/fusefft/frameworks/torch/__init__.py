"""Runs the calls that PyTorch differentiates, batches or traces, as one operator: run this graph.

`calls` turns a call into one of `graphs`, and `operator` applies that to tensors. Nothing here is
imported before PyTorch is.
"""
