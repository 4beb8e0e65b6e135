"""Tells a sick device from a faulty compiler or library."""
