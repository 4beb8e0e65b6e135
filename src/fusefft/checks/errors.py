"""The one exception by which the checks and the commands refuse what they are asked."""


class WrongCallError(ValueError):
    """The user's flags, token or file are at fault. Any other ValueError is this library's."""
