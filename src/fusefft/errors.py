"""The two exceptions that the library adds to Python's own."""


class DeviceError(RuntimeError):
    """A device is missing, cannot do what was asked, or has failed.

    Examples:
        >>> try:
        ...     fusefft.fft([1.0, 2.0], device="cuda:99")
        ... except fusefft.DeviceError as error:
        ...     print(str(error).partition(".")[0])
        no device matches 'cuda:99'
    """


class RangeError(OverflowError):
    """A finite result does not fit the type in which it was to be stored.

    Attributes:
        peak: The largest magnitude of any finite real or imaginary part of the result.
        factor: A power of two by which the result could be multiplied to fit.

    Examples:
        >>> try:
        ...     fusefft.dct(np.full(4, 1e4, np.float32), out_dtype="float16")
        ... except fusefft.RangeError as error:
        ...     print(round(error.peak), error.factor)
        80000 0.25
    """

    def __init__(self, message: str, peak: float, factor: float) -> None:
        super().__init__(message, peak, factor)
        self.peak = peak
        self.factor = factor

    def __str__(self) -> str:
        return str(self.args[0])
