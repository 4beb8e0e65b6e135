"""Provides C functions that convert between floating types on the bits, alike in every dialect."""

CONVERSIONS = {
    # The float that rounds to 16 bits just as the double would. Rounding twice to nearest may not.
    "round_to_odd": """float round_to_odd(double x) {
  float nearest = (float)x;
  double exact = fabs(x), rounded = fabs((double)nearest);
  unsigned above = rounded > exact, below = rounded < exact;
  return from_bits((to_bits(nearest) - above) | above | below);
}""",
    # The next two serve a device without double precision. This rounds to nearest, ties to even.
    "from_float64": """float from_float64(wide bits) {
  unsigned sign = bits < 0 ? 0x80000000u : 0u;
  int exponent = (int)(bits >> 52 & 0x7ff) - 896;
  wide one = 1, digits = bits & ((one << 52) - 1);
  if (exponent == 1151 && digits) return from_bits(sign | 0x7fc00000u);
  if (exponent >= 255) return from_bits(sign | 0x7f800000u);
  int dropped = exponent > 0 ? 29 : min(30 - exponent, 55);
  digits |= one << 52;
  digits = (digits + (one << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
  return from_bits(sign | (((unsigned)max(exponent - 1, 0) << 23) + (unsigned)digits));
}""",
    "to_float64": """wide to_float64(float x) {
  unsigned w = to_bits(x), digits = w & 0x7fffffu;
  int exponent = w >> 23 & 0xff;
  if (exponent == 0 && digits)
    for (exponent = 1; digits < 0x800000u; exponent--) digits <<= 1;
  wide biased = exponent == 255 ? 2047 : w << 1 ? exponent + 896 : 0;
  wide sign = (wide)(int)(w & 0x80000000u) * 0x100000000;
  return sign | biased << 52 | (wide)(digits & 0x7fffffu) << 29;
}""",
}
