"""Every kind of transform that is checked or timed, and the public call that computes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


@dataclass(frozen=True)
class Form:
    """A public function, with the keywords that leave it unscaled.

    Attributes:
        sides: A letter for the input and one for the output, as in rocFFT's array types: "C" is
            complex, "R" real and "H" half a spectrum.
    """

    function: str
    sides: str
    keywords: Mapping[str, Any] = field(default_factory=dict)


class Kind(StrEnum):
    """The values are the names in the benchmark's files. Only a filter's inverse is scaled."""

    FORWARD = "c2c"
    INVERSE = "c2c-inverse"
    REAL_FORWARD = "r2c"
    REAL_INVERSE = "c2r"
    FIRST_AXIS = "c2c-first-axis"
    CENTRED = "c2c-centred"
    HFFT = "hfft"
    IHFFT = "ihfft"
    DCT1 = "dct1"
    DCT2 = "dct2"
    DCT3 = "dct3"
    DCT4 = "dct4"
    DST1 = "dst1"
    DST2 = "dst2"
    DST3 = "dst3"
    DST4 = "dst4"
    FILTER = "filter"
    REAL_FILTER = "real-filter"
    CONVOLUTION = "convolution"
    REAL_CONVOLUTION = "real-convolution"

    @property
    def form(self) -> Form:
        return _FORMS[self]

    @property
    def spelling(self) -> str:
        """After `-t`, and at the start of a token."""
        return _ROCFFT_SPELLINGS.get(self, self.replace("-", "_"))


_ROCFFT_SPELLINGS = {
    Kind.FORWARD: "complex_forward",
    Kind.INVERSE: "complex_inverse",
    Kind.REAL_FORWARD: "real_forward",
    Kind.REAL_INVERSE: "real_inverse",
}
TRANSFORM_TYPES = tuple(_ROCFFT_SPELLINGS)
"""rocFFT's four, in the order of their numbers after `-t`."""

TRIGONOMETRIC = tuple(kind for kind in Kind if kind.startswith(("dct", "dst")))
FILTERS = (Kind.FILTER, Kind.REAL_FILTER)
CONVOLUTIONS = (Kind.CONVOLUTION, Kind.REAL_CONVOLUTION)
TIMED = (*TRANSFORM_TYPES, Kind.FIRST_AXIS, Kind.DCT2, Kind.FILTER)
"""Those for which the benchmark knows how to call its peers."""

_FORMS = {
    Kind.FORWARD: Form("fftn", "CC"),
    Kind.INVERSE: Form("ifftn", "CC", {"norm": "forward"}),
    Kind.REAL_FORWARD: Form("rfftn", "RH"),
    Kind.REAL_INVERSE: Form("irfftn", "HR", {"norm": "forward"}),
    Kind.FIRST_AXIS: Form("fftn", "CC"),
    Kind.CENTRED: Form("fftn", "CC", {"center": True}),
    Kind.HFFT: Form("hfftn", "HR"),
    Kind.IHFFT: Form("ihfftn", "RH", {"norm": "forward"}),
    **{kind: Form(f"{kind[:3]}n", "RR", {"type": int(kind[3])}) for kind in TRIGONOMETRIC},
    Kind.FILTER: Form("fftfilter", "CC"),
    Kind.REAL_FILTER: Form("fftfilter", "RR"),
    Kind.CONVOLUTION: Form("fftconvolve", "CC", {"mode": "same"}),
    Kind.REAL_CONVOLUTION: Form("fftconvolve", "RR", {"mode": "same"}),
}
