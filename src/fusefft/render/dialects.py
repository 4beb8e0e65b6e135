"""How CUDA, HIP and OpenCL C spell the few things in which they differ. No header is needed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fusefft.ir.scalar import Scalar
from fusefft.render import cuda_functions


@dataclass(frozen=True)
class Dialect:
    """The format strings of one language.

    Attributes:
        helpers: Functions, printed only into kernels that call them.
        prelude: Text that opens every kernel.
        await_launches: Waits until the stream's earlier kernels have ended, if it can be spelt.
    """

    head: str
    function: str
    cluster_attribute: str
    pointer_argument: str
    pointer_setup: str
    restrict: str
    global_space: str
    shared_space: str
    shared_memory: str
    builtins: Mapping[str, str]
    long: str
    make_vector: str
    single_suffix: str
    barriers: Mapping[str, str]
    loads: Mapping[str, str]
    stores: Mapping[str, str]
    shuffle: str
    atomic_max: str
    double_precision: str
    helpers: Mapping[str, str]
    prelude: str = ""
    await_launches: str = ""

    def scalar(self, scalar: Scalar) -> str:
        """The type that holds a stored scalar's bits."""
        if scalar in (Scalar.INT64, Scalar.UINT64):
            return f"unsigned {self.long}" if scalar is Scalar.UINT64 else self.long
        return _SCALARS[scalar]


_SCALARS = {
    Scalar.BOOL: "unsigned char",
    Scalar.INT8: "signed char",
    Scalar.UINT8: "unsigned char",
    Scalar.INT16: "short",
    Scalar.UINT16: "unsigned short",
    Scalar.INT32: "int",
    Scalar.UINT32: "unsigned",
    Scalar.FLOAT16: "unsigned short",
    Scalar.BFLOAT16: "unsigned short",
    Scalar.FLOAT32: "float",
    Scalar.FLOAT64: "double",
}

# A 16-bit type has three helpers, which work on two numbers in one 32-bit word.
_PORTABLE = {
    "bfloat16_low": "float bfloat16_low(unsigned w) { return from_bits(w << 16); }",
    "bfloat16_high": "float bfloat16_high(unsigned w) { return from_bits(w & 0xffff0000u); }",
    "bfloat16_round": """unsigned bfloat16_round(float x) {
  unsigned w = to_bits(x);
  return x != x ? 0x7fffu : (w + 0x7fffu + (w >> 16 & 1)) >> 16;
}""",
    "bfloat16_pair": """unsigned bfloat16_pair(float a, float b) {
  return bfloat16_round(a) | bfloat16_round(b) << 16;
}""",
    "floor_divide": """wide floor_divide(wide a, wide b) {
  return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "floor_modulo": """wide floor_modulo(wide a, wide b) {
  return b ? a - floor_divide(a, b) * b : 0;
}""",
}

_CUDA_AND_HIP = {
    "from_bits": "float from_bits(unsigned w) { return __uint_as_float(w); }",
    "to_bits": "unsigned to_bits(float x) { return __float_as_uint(x); }",
    "top_bits": "unsigned top_bits(double x) { return __double2hiint(x); }",
    **_PORTABLE,
}


def _ptx_half(which: str) -> str:
    return f"""float float16_{which}(unsigned w) {{
  float x;
  asm("{{.reg .b16 low, high; mov.b32 {{low, high}}, %1; cvt.f32.f16 %0, {which};}}"
      : "=f"(x) : "r"(w));
  return x;
}}"""


CUDA = Dialect(
    head='extern "C" __global__ void {cluster}__launch_bounds__({threads}, {blocks}) {name}',
    function="__device__ __forceinline__ ",
    cluster_attribute="__cluster_dims__({}, 1, 1) ",
    pointer_argument="{type}* {restrict}{name}",
    pointer_setup="",
    restrict="__restrict__ ",
    global_space="",
    shared_space="",
    shared_memory="extern __shared__ __align__(16) char tile[];",
    builtins={"thread": "threadIdx.x", "block": "blockIdx.x"},
    long="long long",
    make_vector="make_{type}({values})",
    single_suffix="f",
    barriers={
        "block": "__syncthreads();",
        "start": 'asm volatile("barrier.cluster.arrive.relaxed.aligned;");',
        "arrive": 'asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");',
        "wait": 'asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");',
    },
    loads={"stream": "__ldcs({})", "coherent": "__ldcg({})"},
    stores={"stream": "__stcs({}, {});"},
    shuffle="__shfl_xor_sync(0xffffffffu, {}, {})",
    atomic_max="atomicMax({}, {});",
    double_precision="",
    await_launches="""#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  #endif""",
    helpers={
        **_CUDA_AND_HIP,
        **cuda_functions.FUNCTIONS,
        "float16_low": _ptx_half("low"),
        "float16_high": _ptx_half("high"),
        "float16_pair": """unsigned float16_pair(real a, real b) {
  unsigned w;
  if (sizeof(real) == 4)
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(w) : "f"((float)b), "f"((float)a));
#else
    asm("{.reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(w) : "f"((float)a), "f"((float)b));
#endif
  else
    asm("{.reg .b16 a, b; cvt.rn.f16.f64 a, %1; cvt.rn.f16.f64 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(w) : "d"((double)a), "d"((double)b));
  return w;
}""",
        "bfloat16_pair": """unsigned bfloat16_pair(float a, float b) {
#if __CUDA_ARCH__ >= 800
  unsigned w;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(w) : "f"(b), "f"(a));
  return w;
#else
  return bfloat16_round(a) | bfloat16_round(b) << 16;
#endif
}""",
        "cluster_rank": """unsigned cluster_rank() {
  unsigned rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}""",
        "tile_of": """char* tile_of(char* own, unsigned rank) {
  char* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(rank));
  return other;
}""",
        "prefetch_line": """void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(address));
}""",
        "count_done": """void count_done(unsigned* word) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(word) : "memory");
}""",
        "await_count": """void await_count(unsigned* word, unsigned count) {
  for (unsigned seen;; __nanosleep(100)) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
    if (seen >= count) return;
  }
}""",
    },
)

HIP = replace(
    CUDA,
    # HIP's second bound counts waves, not blocks, so the registers are left to the compiler.
    head='extern "C" __global__ void __launch_bounds__({threads}) {name}',
    function="__device__ inline ",
    shared_memory="extern __shared__ __attribute__((aligned(16))) char tile[];",
    barriers={"block": "__syncthreads();"},
    loads={},
    stores={},
    shuffle="__shfl_xor({}, {})",
    await_launches="",
    helpers={
        **_CUDA_AND_HIP,
        "float16_low": """float float16_low(unsigned w) {
  return __builtin_bit_cast(_Float16, (unsigned short)w);
}""",
        "float16_high": "float float16_high(unsigned w) { return float16_low(w >> 16); }",
        "float16_pair": """unsigned float16_pair(real a, real b) {
  unsigned low = __builtin_bit_cast(unsigned short, (_Float16)a);
  unsigned high = __builtin_bit_cast(unsigned short, (_Float16)b);
  return low | high << 16;
}""",
    },
)

OPENCL = Dialect(
    head="__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void {name}",
    function="",
    cluster_attribute="",
    pointer_argument="__global char* {name}_buffer, long {name}_offset",
    pointer_setup="{type}* {restrict}{name} = ({type}*)({name}_buffer + {name}_offset);",
    restrict="restrict ",
    global_space="__global ",
    shared_space="__local ",
    shared_memory="__local char tile[{nbytes}] __attribute__((aligned(16)));",
    builtins={"thread": "get_local_id(0)", "block": "get_group_id(0)"},
    long="long",
    make_vector="({type})({values})",
    single_suffix="",
    barriers={"block": "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"},
    loads={},
    stores={},
    shuffle="",
    atomic_max="atomic_max({}, {});",
    double_precision="#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    helpers={
        "from_bits": "float from_bits(unsigned w) { return as_float(w); }",
        "to_bits": "unsigned to_bits(float x) { return as_uint(x); }",
        "top_bits": "unsigned top_bits(double x) { return as_ulong(x) >> 32; }",
        **_PORTABLE,
        "float16_low": """float float16_low(unsigned w) {
  ushort bits = w;
  return vload_half(0, (const half*)&bits);
}""",
        "float16_high": "float float16_high(unsigned w) { return float16_low(w >> 16); }",
        "float16_pair": """unsigned float16_pair(real a, real b) {
  ushort bits[2];
  vstore_half_rte(a, 0, (half*)bits);
  vstore_half_rte(b, 1, (half*)bits);
  return bits[0] | (unsigned)bits[1] << 16;
}""",
    },
)

DIALECTS = {"cuda": CUDA, "hip": HIP, "opencl": OPENCL}

HELPER_CALLS = {
    "bfloat16_low": ["from_bits"],
    "bfloat16_high": ["from_bits"],
    "bfloat16_round": ["to_bits"],
    "bfloat16_pair": ["bfloat16_round"],
    "float16_high": ["float16_low"],
    "floor_modulo": ["floor_divide"],
    "divided": ["refined", "rough_quotient"],
    "square_root": ["refined"],
    "hypotenuse": ["square_root"],
    "round_to_odd": ["from_bits", "to_bits"],
    "from_float64": ["from_bits"],
    "to_float64": ["to_bits"],
}
"""The helpers that a helper calls in any dialect. They stand before it."""

# C++ cannot copy a volatile vector, so this reads it in parts.
_READ_VOLATILE = """template <class T> __device__ inline T read_volatile(const T* address) {
  T value;
  for (int i = 0; i < sizeof(T) / 4; i++) ((int*)&value)[i] = ((const volatile int*)address)[i];
  for (int i = sizeof(T) / 4 * 4; i < sizeof(T); i++)
    ((char*)&value)[i] = ((const volatile char*)address)[i];
  return value;
}
"""

SAFE_DIALECTS = {
    "cuda": replace(CUDA, loads={**CUDA.loads, "": "read_volatile({})"}, prelude=_READ_VOLATILE),
    "hip": replace(HIP, loads={"": "read_volatile({})"}, prelude=_READ_VOLATILE),
    "opencl": replace(OPENCL, shared_space="volatile __local ", global_space="volatile __global "),
}
"""For a compiler that gets the ordinary text wrong: it may not move or repeat a volatile read.

PoCL 7.1 repeats a read after a barrier, when another thread has overwritten what was read. That
happens in the tile, and in the array itself if the kernel works in place.
"""
