"""Distributed arrays, and the calls and plans on them."""
