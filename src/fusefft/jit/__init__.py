"""The one road from a call to its kernels.

Every entrance flattens its arguments (`arguments`), and looks their specs up in a `cache`. A hit
runs what it finds (`compiled`). A miss first makes a graph of the call, and hands it to `compile`.
Importing fusefft loads nothing that only a miss needs.
"""
