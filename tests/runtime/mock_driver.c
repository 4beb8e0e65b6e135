/* Stands in for libcuda and libamdhip64, so that the vendors' real Python bindings can be called
   with no GPU. There are two devices, whose memory is the host's. Every kernel is the `mirror` of
   test_accelerators.py, and a call made while the wrong device is current fails. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700 };
typedef struct { intptr_t context; int shared_allowed; } Module;

static __thread intptr_t contexts[16]; /* a stack; a context is its device's number plus one */
static __thread int depth;
static int wrecked, unfinished;
int mock_modules, mock_allocations, mock_paths;
void* mock_stream;

#define ENTER if (wrecked) return ILLEGAL_ADDRESS; if (!contexts[depth]) return INVALID_CONTEXT
#define ALSO(name, other) int other() __attribute__((alias(#name)));

/* MOCK_START is the status with which the driver starts, or "hang". */
int cuInit(unsigned flags) {
  const char* start = getenv("MOCK_START");
  while (start && !strcmp(start, "hang")) pause();
  return start ? atoi(start) : 0;
}
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char* name, int size, int device) {
  strncpy(name, "NVIDIA H100 80GB HBM3", size);
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  static const int values[] = {
      [1] = 1024, [5] = 2147483647, [10] = 32, [16] = 132, [38] = 50 << 20, [39] = 2048,
      [75] = 9, [81] = 233472, [82] = 65536, [97] = 232448, [115] = 1, [120] = 1};
  *value = values[attribute];
  return 0;
}
int cuDevicePrimaryCtxRetain(intptr_t* context, int device) { *context = device + 1; return 0; }
int cuCtxGetCurrent(intptr_t* context) { *context = contexts[depth]; return 0; }
int cuCtxSetCurrent(intptr_t context) { contexts[depth] = context; return 0; }
int cuCtxPushCurrent(intptr_t context) { contexts[++depth] = context; return 0; }
int cuCtxPopCurrent(intptr_t* context) { *context = contexts[depth--]; return 0; }
int cuCtxSynchronize(void) { ENTER; unfinished = 0; return 0; }

int cuDeviceCanAccessPeer(int* can, int device, int peer) { *can = device != peer; return 0; }
int cuCtxEnablePeerAccess(intptr_t peer) { ENTER; mock_paths += peer != contexts[depth]; return 0; }

int cuPointerGetAttribute(int* device) { *device = 1; return 0; }
int cuMemGetInfo(size_t* free, size_t* total) { ENTER; *free = *total = 1 << 30; return 0; }
int cuMemAlloc(void** address, size_t size) {
  ENTER;
  if (size == 0 || size > 1 << 30) return size ? OUT_OF_MEMORY : INVALID_VALUE;
  __sync_add_and_fetch(&mock_allocations, 1);
  return posix_memalign(address, 256, size);
}
int cuMemFree(void* address) {
  ENTER;
  __sync_sub_and_fetch(&mock_allocations, 1);
  unfinished = 0;
  free(address);
  return 0;
}
int cuMemcpyAsync(void* target, void* source, size_t size) {
  ENTER;
  memcpy(target, source, size);
  return 0;
}
int cuMemsetD32Async(uint32_t* target, uint32_t word, size_t count) {
  ENTER;
  while (count--) target[count] = word;
  return 0;
}

static int create(void** handle) { ENTER; *handle = malloc(1); return 0; }
static int destroy(void* handle) { ENTER; free(handle); return 0; }
static int nothing(void) { ENTER; return 0; }
int cuEventElapsedTime(float* milliseconds) { ENTER; *milliseconds = 1; return 0; }

int cuModuleLoadData(Module** module, const char* image) {
  ENTER;
  if (memcmp(image, "\177ELF", 4) && memcmp(image, ".version", 8)) return INVALID_VALUE;
  *module = malloc(sizeof(Module));
  **module = (Module){contexts[depth], 48 << 10};
  mock_modules++;
  return 0;
}
int cuModuleUnload(Module* module) {
  ENTER;
  if (unfinished) return INVALID_VALUE;
  module->context = 0;
  mock_modules--;
  return 0;
}
int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  *function = module;
  return strcmp(name, "mirror") && strcmp(name, "empty") ? INVALID_VALUE : 0;
}
int cuFuncGetAttribute(int* value, int attribute) { *value = 1024; return attribute; }
int cuFuncSetAttribute(Module* function, int attribute, int value) {
  function->shared_allowed = value;
  return attribute == 8 ? 0 : INVALID_VALUE;
}
int cuOccupancyMaxPotentialClusterSize(int* blocks) { *blocks = 8; return 0; }
int cuStreamIsCapturing(void* stream, int* status) { *status = 0; return 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return 0; }
int cuLaunchKernel(Module* function, unsigned blocks, unsigned rows, unsigned planes,
                   unsigned threads, unsigned height, unsigned thickness, unsigned shared,
                   void* stream, void** arguments, void** extra) {
  ENTER;
  if (function->context != contexts[depth]) return INVALID_CONTEXT;
  if (threads != 64 || rows * planes * height * thickness != 1 || extra) return INVALID_VALUE;
  if (shared < 256 || shared > function->shared_allowed) return INVALID_VALUE;
  float *x = *(float**)arguments[0], factor = *(float*)arguments[1], *y = *(float**)arguments[3];
  float tile[64], addend = *(int64_t*)arguments[2] >> 32;
  wrecked = !x;
  for (; blocks-- && !wrecked; x += 64, y += 64) {
    memcpy(tile, x, sizeof tile);
    for (int i = 0; i < 64; i++) y[i] = tile[63 - i] * factor + addend;
  }
  unfinished = 1;
  mock_stream = stream;
  return 0;
}

int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* found) {
  if (found) *found = 0;
  Dl_info self;
  dladdr(&wrecked, &self);
  *function = dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
  return 0;
}

ALSO(cuGetProcAddress_v2, cuGetProcAddress)
ALSO(cuMemAlloc, cuMemAllocAsync) ALSO(cuMemFree, cuMemFreeAsync)
ALSO(cuMemAlloc, cuMemHostAlloc) ALSO(cuMemFree, cuMemFreeHost)
ALSO(create, cuStreamCreate) ALSO(destroy, cuStreamDestroy) ALSO(nothing, cuStreamSynchronize)
ALSO(create, cuEventCreate) ALSO(destroy, cuEventDestroy) ALSO(nothing, cuEventSynchronize)
ALSO(nothing, cuEventRecord) ALSO(nothing, cuStreamWaitEvent)

/* HIP always has a current device. */
int hipGetDevice(int* device) { *device = contexts[0] ? contexts[0] - 1 : 0; return 0; }
int hipSetDevice(int device) { contexts[0] = device + 1; return 0; }
int hipDeviceEnablePeerAccess(int peer) { return cuCtxEnablePeerAccess(peer + 1); }
int hipGetLastError(void) { return 0; }
int hipRuntimeGetVersion(int* version) { *version = 60300000; return 0; }
int hipGetDevicePropertiesR0600(char* card, int device) {
  static const int fields[][2] = { /* byte offset and value: gfx90a */
      {296, 65536}, {308, 64}, {320, 1024}, {388, 110}, {616, 8 << 20},
      {624, 2048}, {744, 1}, {1416, 65536}};
  memset(card, 0, 1472);
  for (int i = 0; i < 8; i++) *(int*)(card + fields[i][0]) = fields[i][1];
  strcpy(card, "AMD Instinct MI250X");
  strcpy(card + 1160, "gfx90a:sramecc+:xnack-");
  return 0;
}
int hipMemcpyAsync(void* target, void* source, size_t size, int kind) {
  return kind == 4 ? cuMemcpyAsync(target, source, size) : INVALID_VALUE;
}

ALSO(cuDeviceGetCount, hipGetDeviceCount) ALSO(cuCtxSynchronize, hipDeviceSynchronize)
ALSO(cuMemGetInfo, hipMemGetInfo) ALSO(cuMemsetD32Async, hipMemsetD32Async)
ALSO(cuMemAlloc, hipMalloc) ALSO(cuMemAlloc, hipMallocAsync)
ALSO(cuMemAlloc, hipHostMalloc) ALSO(cuMemFree, hipHostFree)
ALSO(cuDeviceCanAccessPeer, hipDeviceCanAccessPeer)
ALSO(cuMemFree, hipFree) ALSO(cuMemFree, hipFreeAsync)
ALSO(create, hipStreamCreateWithFlags) ALSO(destroy, hipStreamDestroy)
ALSO(create, hipEventCreateWithFlags) ALSO(destroy, hipEventDestroy)
ALSO(nothing, hipStreamSynchronize) ALSO(nothing, hipEventSynchronize)
ALSO(nothing, hipEventRecord) ALSO(nothing, hipStreamWaitEvent)
ALSO(cuEventElapsedTime, hipEventElapsedTime) ALSO(cuFuncGetAttribute, hipFuncGetAttribute)
ALSO(cuStreamIsCapturing, hipStreamIsCapturing)
ALSO(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)
ALSO(cuModuleLoadData, hipModuleLoadData) ALSO(cuModuleUnload, hipModuleUnload)
ALSO(cuModuleGetFunction, hipModuleGetFunction) ALSO(cuLaunchKernel, hipModuleLaunchKernel)
