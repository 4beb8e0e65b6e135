"""The two exceptions that the library adds to Python's own."""


class DeviceError(RuntimeError):
    """A device is missing, cannot do what was asked, or has failed."""


class RangeError(OverflowError):
    """A finite result does not fit the 16-bit type in which it was to be stored.

    Attributes:
        peak: The largest magnitude of any finite real or imaginary part of the result.
        factor: A power of two by which the result could be multiplied to fit.
    """

    def __init__(self, message: str, peak: float, factor: float) -> None:
        super().__init__(message, peak, factor)
        self.peak = peak
        self.factor = factor

    def __str__(self) -> str:
        return str(self.args[0])
