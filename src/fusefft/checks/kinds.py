"""Lists the kinds of transform that are checked or timed, with the public call for each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


@dataclass(frozen=True)
class PublicFunction:
    """Names a public function, with the keywords that leave it unscaled.

    Attributes:
        sides: A letter for the input and one for the output, as in rocFFT's array types: "C" is
            complex, "R" real and "H" half a spectrum.
    """

    function: str
    sides: str
    keywords: Mapping[str, Any] = field(default_factory=dict)


class TransformKind(StrEnum):
    """Names a transform as the benchmark's files do. Only a filter's inverse is scaled."""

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
    def form(self) -> PublicFunction:
        return _FORMS[self]

    @property
    def is_halved(self) -> bool:
        """Whether one side is real and the other half a spectrum."""
        return self.form.sides in ("RH", "HR")

    @property
    def spelling(self) -> str:
        """After `-t`, and at the start of a token."""
        return _ROCFFT_SPELLINGS.get(self, self.replace("-", "_"))


_ROCFFT_SPELLINGS = {
    TransformKind.FORWARD: "complex_forward",
    TransformKind.INVERSE: "complex_inverse",
    TransformKind.REAL_FORWARD: "real_forward",
    TransformKind.REAL_INVERSE: "real_inverse",
}
TRANSFORM_TYPES = tuple(_ROCFFT_SPELLINGS)
"""rocFFT's four, in the order of their numbers after `-t`."""

COSINES = (TransformKind.DCT1, TransformKind.DCT2, TransformKind.DCT3, TransformKind.DCT4)
SINES = (TransformKind.DST1, TransformKind.DST2, TransformKind.DST3, TransformKind.DST4)
TRIGONOMETRIC = COSINES + SINES
FILTERS = (TransformKind.FILTER, TransformKind.REAL_FILTER)
CONVOLUTIONS = (TransformKind.CONVOLUTION, TransformKind.REAL_CONVOLUTION)
TIMED = (*TRANSFORM_TYPES, TransformKind.FIRST_AXIS, TransformKind.DCT2, TransformKind.FILTER)
"""Those for which the benchmark knows how to call its peers."""

_FORMS = {
    TransformKind.FORWARD: PublicFunction("fftn", "CC"),
    TransformKind.INVERSE: PublicFunction("ifftn", "CC", {"norm": "forward"}),
    TransformKind.REAL_FORWARD: PublicFunction("rfftn", "RH"),
    TransformKind.REAL_INVERSE: PublicFunction("irfftn", "HR", {"norm": "forward"}),
    TransformKind.FIRST_AXIS: PublicFunction("fftn", "CC"),
    TransformKind.CENTRED: PublicFunction("fftn", "CC", {"center": True}),
    TransformKind.HFFT: PublicFunction("hfftn", "HR"),
    TransformKind.IHFFT: PublicFunction("ihfftn", "RH", {"norm": "forward"}),
    **{kind: PublicFunction("dctn", "RR", {"type": n}) for n, kind in enumerate(COSINES, 1)},
    **{kind: PublicFunction("dstn", "RR", {"type": n}) for n, kind in enumerate(SINES, 1)},
    TransformKind.FILTER: PublicFunction("fftfilter", "CC"),
    TransformKind.REAL_FILTER: PublicFunction("fftfilter", "RR"),
    TransformKind.CONVOLUTION: PublicFunction("fftconvolve", "CC", {"mode": "same"}),
    TransformKind.REAL_CONVOLUTION: PublicFunction("fftconvolve", "RR", {"mode": "same"}),
}
