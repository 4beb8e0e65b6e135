"""Writes a plan's program out as a C library, with a header, an example and a CMake file.

The C lies in `templates`, where NAME stands for the library's name and `@word@` for text made here.
"""
