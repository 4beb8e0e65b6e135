"""Single-precision functions for CUDA that take no branch on ordinary values.

The library's own call a slow path from every use. That keeps the compiler from overlapping a
thread's many elements, and a kernel of 32 values then runs several times as slowly. These cover
the whole range, and keep exact results exact. Each is printed only into kernels that call it.
"""

FUNCTIONS = {
    # One step of Newton's method. The comparison fails for zero, infinity and NaN.
    "refined": """float refined(float x, float step) {
  return fabsf(step) < fabsf(x) ? x + step : x;
}""",
    "rough_quotient": """float rough_quotient(float a, float b) {
  float q;
  asm("div.full.f32 %0, %1, %2;" : "=f"(q) : "f"(a), "f"(b));
  return q;
}""",
    "divided": """float divided(float a, float b) {
  float up = fabsf(a) < 0x1p-90f ? 0x1p50f : 1;  // or the remainder would underflow
  a *= up, b *= up;
  float q = rough_quotient(a, b);
  return refined(q, rough_quotient(fmaf(-b, q, a), b));
}""",
    "square_root": """float square_root(float x) {
  float root, inverse;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(x));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(root));
  return refined(root, fmaf(-root, root, x) * 0.5f * inverse);
}""",
    "hypotenuse": """float hypotenuse(float a, float b) {
  float larger = fmaxf(fabsf(a), fabsf(b));
  float down = larger > 0x1p50f ? 0x1p-80f : larger < 0x1p-50f ? 0x1p100f : 1;
  float up = larger > 0x1p50f ? 0x1p80f : larger < 0x1p-50f ? 0x1p-100f : 1;
  a *= down, b *= down;
  return isinf(larger) ? larger : square_root(fmaf(a, a, b * b)) * up;
}""",
    # Pi / 2 is taken off in three parts, which is exact enough up to 2^16. Taylor's series follow.
    "sine_and_cosine": """float2 sine_and_cosine(float x) {
  struct Far {
    static __device__ __noinline__ float2 both(float x) { return make_float2(sinf(x), cosf(x)); }
  };
  if (fabsf(x) > 65536) return Far::both(x);
  float shifted = fmaf(x, 0.63661977f, 12582912.0f), turns = shifted - 12582912.0f;
  float r = fmaf(turns, -1.5707964e+00f, x);
  r = fmaf(turns, 1.7151245e-15f, fmaf(turns, 4.371139e-08f, r));
  float q = r * r;
  float s = r + r * q * (-1.f / 6 + q * (1.f / 120 + q * (-1.f / 5040 + q * (1.f / 362880))));
  float c = -1.f / 720 + q * (1.f / 40320 + q * (-1.f / 3628800));
  c = 1 + q * (-0.5f + q * (1.f / 24 + q * c));
  int quarter = __float_as_int(shifted);
  float sine = quarter & 1 ? c : s, cosine = quarter & 1 ? s : c;
  return make_float2(x == 0 ? x : quarter & 2 ? -sine : sine, quarter + 1 & 2 ? -cosine : cosine);
}""",
    # The conversion instruction for 8 and 16 bits runs at an eighth of an addition's rate.
    "small_float": """float small_float(int n) {
  return __int_as_float(0x4b400000 + n) - 12582912.0f;
}""",
}
