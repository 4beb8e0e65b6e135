"""Computes with complex numbers as pairs of reals. A real one has the imaginary part ZERO."""

from __future__ import annotations

from dataclasses import dataclass

from fusefft.ir.boolean import Bool
from fusefft.ir.real import ZERO, Real, select_real


@dataclass(frozen=True, slots=True)
class Complex:
    real: Real
    imag: Real = ZERO

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex | Real | float) -> Complex:
        if isinstance(other, Complex):
            return Complex(
                self.real * other.real - self.imag * other.imag,
                self.real * other.imag + self.imag * other.real,
            )
        return Complex(self.real * other, self.imag * other)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)


COMPLEX_ZERO = Complex(ZERO, ZERO)


def select(condition: Bool, then: Complex, otherwise: Complex) -> Complex:
    return Complex(
        select_real(condition, then.real, otherwise.real),
        select_real(condition, then.imag, otherwise.imag),
    )
