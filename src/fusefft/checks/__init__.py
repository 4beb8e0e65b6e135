"""Checks the library on the user's machine: its accuracy, its devices and its speed."""
