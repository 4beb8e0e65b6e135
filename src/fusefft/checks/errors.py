"""Defines the exception by which the checks and the commands refuse what they are asked."""


class WrongCallError(ValueError):
    """Says that the user's flags, token or file are wrong. Any other ValueError is our fault."""
