"""Makes a graph a primitive of JAX's, which XLA runs as a native foreign call.

Nothing here is imported until a call meets an array that JAX is tracing.
"""
