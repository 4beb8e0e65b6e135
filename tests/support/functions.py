"""The names of the transforms, by family."""

COMPLEX = ["fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"]
FROM_REAL = ["rfft", "rfft2", "rfftn", "ihfft", "ihfft2", "ihfftn"]
TO_REAL = ["irfft", "irfft2", "irfftn", "hfft", "hfft2", "hfftn"]
TRIGONOMETRIC = ["dct", "idct", "dctn", "idctn", "dst", "idst", "dstn", "idstn"]
ALL = COMPLEX + FROM_REAL + TO_REAL + TRIGONOMETRIC
ONE_AXIS = [name for name in ALL if name.endswith("t")]


def with_types(names):
    """Each name with the keywords of each of its types."""
    return [
        (name, keywords)
        for name in names
        for keywords in ([{"type": t} for t in (1, 2, 3, 4)] if name in TRIGONOMETRIC else [{}])
    ]
