/* CUDA and HIP have the same calls under two spellings. */
#define IS_CUDA @is_cuda@
#define CAPABILITY @capability@

/* CUDA's programmatic dependent launch lets a kernel start while the one before it is ending. */
#if CAPABILITY >= 90
typedef struct { int id, padding, value[16]; } LaunchAttribute;
typedef struct {
  unsigned grid[3], block[3], tile_bytes;
  void *queue;
  LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;
#define EARLY(F) \
  F(int, (int *), cuDriverGetVersion, get_version) \
  F(int, (const LaunchConfig *, void *, void **, void **), cuLaunchKernelEx, launch_early)
#else
#define EARLY(F)
#endif

#if IS_CUDA
#define LIBRARY OPEN_LIBRARY("nvcuda.dll", "libcuda.so.1")
#define BOTH(F, parameters, cuda, hip, name) F(int, parameters, cuda, name)
#define OWN(F) \
  F(int, (unsigned), cuInit, start) \
  F(int, (void **), cuCtxGetCurrent, get_context) \
  F(int, (void **, int), cuDevicePrimaryCtxRetain, primary_context) \
  F(int, (void *), cuCtxPushCurrent_v2, push_context) \
  F(int, (void **), cuCtxPopCurrent_v2, pop_context) \
  F(int, (int *, int, int), cuDeviceGetAttribute, get_attribute) \
  F(int, (void *, int, int), cuFuncSetAttribute, allow)
#else
/* Takes the runtime that the program has loaded, whose streams are the ones passed, or else any. */
static inline void *hip_library(void) {
#ifdef _WIN32
  const char *names[] = {"amdhip64_7.dll", "amdhip64_6.dll"};
#else
  const char *names[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"};
#endif
  void *found = NULL;
  for (size_t n = 0; !found && n < COUNT(names); n++) found = LOADED_LIBRARY(names[n]);
  for (size_t n = 0; !found && n < COUNT(names); n++) found = OPEN_LIBRARY(names[n], names[n]);
  return found;
}
#define LIBRARY hip_library()
#define BOTH(F, parameters, cuda, hip, name) F(int, parameters, hip, name)
#define OWN(F) F(int, (int), hipSetDevice, set_device)
#endif

#define DRIVER(F) OWN(F) EARLY(F) \
  BOTH(F, (int *), cuCtxGetDevice, hipGetDevice, get_device) \
  BOTH(F, (void **, size_t), cuMemAlloc_v2, hipMalloc, allocate) \
  BOTH(F, (void *), cuMemFree_v2, hipFree, release) \
  BOTH(F, (void *, const void *, size_t, void *), cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, upload) \
  BOTH(F, (void *, void *, size_t, void *), cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, download) \
  BOTH(F, (void *, int, size_t, void *), cuMemsetD32Async, hipMemsetD32Async, fill) \
  BOTH(F, (void *), cuStreamSynchronize, hipStreamSynchronize, wait) \
  BOTH(F, (void **, const void *), cuModuleLoadData, hipModuleLoadData, load) \
  BOTH(F, (void **, void *, const char *), cuModuleGetFunction, hipModuleGetFunction, find) \
  BOTH(F, (void *), cuModuleUnload, hipModuleUnload, unload) \
  BOTH(F, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
           void **, void **), cuLaunchKernel, hipModuleLaunchKernel, launch)

typedef struct { DRIVER(DECLARE) void *context; int number, before, version; } Device;
typedef struct { void *module, *function; const Code *code; } Kernel;

static inline int checked(int code) {
  enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, NO_BINARY_FOR_GPU = 209 };
  if (code == NO_DEVICE || code == NO_BINARY_FOR_GPU) return NAME_WRONG_DEVICE;
  return code == OUT_OF_MEMORY ? NAME_NO_MEMORY : driver_status(code);
}

#if IS_CUDA
static inline int enter(Device *device) { return checked(device->push_context(device->context)); }
static inline void leave(Device *device) { void *context; device->pop_context(&context); }
#else
static inline int enter(Device *device) {
  TRY(checked(device->get_device(&device->before)));
  return checked(device->set_device(device->number));
}
static inline void leave(Device *device) { device->set_device(device->before); }
#endif

static inline int open_device(Device *device, void *queue) {
  void *library = LIBRARY;
  DRIVER(FIND)
  (void)queue;
#if IS_CUDA
  enum { MAJOR = 75, MINOR = 76 };
  int major, minor;
  TRY(checked(device->start(0)));
#if CAPABILITY >= 90
  TRY(checked(device->get_version(&device->version)));
#endif
  TRY(checked(device->get_context(&device->context)));
  if (device->context) TRY(checked(device->get_device(&device->number)));
  TRY(checked(device->get_attribute(&major, MAJOR, device->number)));
  TRY(checked(device->get_attribute(&minor, MINOR, device->number)));
  if (10 * major + minor != CAPABILITY) return NAME_WRONG_DEVICE;
  /* A thread that has not chosen a device gets the first, as in CUDA's runtime. */
  return device->context ? 0 : checked(device->primary_context(&device->context, 0));
#else
  return checked(device->get_device(&device->number));
#endif
}

static inline int new_queue(Device *device, void **queue) {
  *queue = NULL;
  return open_device(device, NULL);
}

static inline int locate(Device *device, const void *memory, Place *place) {
  (void)device;
  *place = (Place){NULL, (int64_t)(intptr_t)memory, INT64_MAX};
  return 0;
}

static inline int allocate(Device *device, void **memory, size_t size) {
  return checked(device->allocate(memory, size));
}

static inline void release(Device *device, void *memory) { device->release(memory); }

static inline int finish(Device *device, void *queue) { return checked(device->wait(queue)); }

static inline int upload(Device *device, void *memory, const void *data, size_t size, void *queue) {
  TRY(checked(device->upload(memory, data, size, queue)));
  return finish(device, queue);
}

static inline int download(Device *device, void *data, void *memory, size_t offset, size_t size,
                           void *queue) {
  TRY(checked(device->download(data, (char *)memory + offset, size, queue)));
  return finish(device, queue);
}

static inline int clear(Device *device, void *memory, size_t offset, size_t words, void *queue) {
  return checked(device->fill((char *)memory + offset, 0, words, queue));
}

static inline int load(Device *device, Kernel *kernel, const Code *code) {
  kernel->code = code;
  TRY(checked(device->load(&kernel->module, code->code)));
  TRY(checked(device->find(&kernel->function, kernel->module, code->entry)));
#if IS_CUDA
  enum { MOST_TILE_BYTES = 8, LARGE_CLUSTERS = 14 };
  TRY(checked(device->allow(kernel->function, MOST_TILE_BYTES, (int)code->tile_bytes)));
  if (code->cluster > 8) TRY(checked(device->allow(kernel->function, LARGE_CLUSTERS, 1)));
#endif
  return 0;
}

static inline void unload(Device *device, Kernel *kernel) {
  if (kernel->module) device->unload(kernel->module);
}

static inline int launch(Device *device, Kernel *kernel, size_t blocks, Argument *arguments,
                         size_t count, void *queue) {
  void *values[@most_arguments@];
  for (size_t n = 0; n < count; n++) {
    if (!arguments[n].size) arguments[n].value.whole += (int64_t)(intptr_t)arguments[n].memory;
    values[n] = &arguments[n].value;
  }
  unsigned threads = (unsigned)kernel->code->threads, bytes = (unsigned)kernel->code->tile_bytes;
#if CAPABILITY >= 90
  enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6, FIRST_VERSION_TO_CAPTURE_IT = 12030 };
  if (kernel->code->starts_early && device->version >= FIRST_VERSION_TO_CAPTURE_IT) {
    _Alignas(8) LaunchAttribute early = {PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}};
    LaunchConfig config = {{(unsigned)blocks, 1, 1}, {threads, 1, 1}, bytes, queue, &early, 1};
    return checked(device->launch_early(&config, kernel->function, values, NULL));
  }
#endif
  return checked(device->launch(kernel->function, (unsigned)blocks, 1, 1, threads, 1, 1, bytes,
                                queue, values, NULL));
}
