/* The name of the platform on which the kernels were checked, or nothing if any may run them. */
static const uint64_t checked_platform[] = {@platform@};

#ifdef __APPLE__
#define LIBRARY OPEN_LIBRARY("", "/System/Library/Frameworks/OpenCL.framework/OpenCL")
#else
#define LIBRARY OPEN_LIBRARY("OpenCL.dll", "libOpenCL.so.1")
#endif
#define QUERY (const void *, unsigned, size_t, void *, size_t *)
#define EVENTS unsigned, const void *, void *
#define COPY (void *, void *, unsigned, size_t, size_t, const void *, EVENTS)
#define DRIVER(F) \
  F(int, QUERY, clGetCommandQueueInfo, ask_queue) \
  F(int, QUERY, clGetDeviceInfo, ask_device) \
  F(int, QUERY, clGetPlatformInfo, ask_platform) \
  F(int, QUERY, clGetMemObjectInfo, ask_memory) \
  F(int, (void *, void *, unsigned, size_t, void *, size_t *), clGetKernelWorkGroupInfo, ask_kernel) \
  F(int, (unsigned, void **, unsigned *), clGetPlatformIDs, list_platforms) \
  F(int, (void *, uint64_t, unsigned, void **, unsigned *), clGetDeviceIDs, list_devices) \
  F(void *, (void *, unsigned, void **, void *, void *, int *), clCreateContext, new_context) \
  F(void *, (void *, void *, uint64_t, int *), clCreateCommandQueue, new_queue) \
  F(void *, (void *, uint64_t, size_t, void *, int *), clCreateBuffer, allocate) \
  F(int, (void *), clReleaseMemObject, release) \
  F(int, COPY, clEnqueueWriteBuffer, upload) \
  F(int, COPY, clEnqueueReadBuffer, download) \
  F(int, (void *, void *, const void *, size_t, size_t, size_t, EVENTS), clEnqueueFillBuffer, fill) \
  F(int, (void *, EVENTS), clEnqueueBarrierWithWaitList, barrier) \
  F(int, (void *), clFinish, wait) \
  F(void *, (void *, unsigned, const char **, size_t *, int *), clCreateProgramWithSource, read) \
  F(int, (void *, unsigned, void **, const char *, void *, void *), clBuildProgram, build) \
  F(int, (void *), clReleaseProgram, release_program) \
  F(void *, (void *, const char *, int *), clCreateKernel, find) \
  F(int, (void *), clReleaseKernel, unload) \
  F(int, (void *, unsigned, size_t, const void *), clSetKernelArg, set_argument) \
  F(int, (void *, void *, unsigned, size_t *, size_t *, size_t *, EVENTS), clEnqueueNDRangeKernel, \
    launch)

enum { /* OpenCL's own numbers */
  PLATFORM_TITLE = 0x0902, DEVICE_THREADS = 0x1004, DEVICE_TILE_BYTES = 0x1023,
  DEVICE_PLATFORM = 0x1031, QUEUE_CONTEXT = 0x1090, QUEUE_DEVICE = 0x1091, QUEUE_FLAGS = 0x1093,
  MEMORY_SIZE = 0x1102, MEMORY_PARENT = 0x1107, MEMORY_OFFSET = 0x1108, KERNEL_THREADS = 0x11B0
};
#define ASK(what, object, question, answer) \
  TRY(checked(device->what(object, question, sizeof(answer), &(answer), NULL)))

typedef struct { DRIVER(DECLARE) void *context, *handle; char platform[256]; } Device;
typedef struct { void *function; const Code *code; } Kernel;

static inline int checked(int code) {
  enum { ALLOCATION_FAILED = -4, OUT_OF_HOST_MEMORY = -6, BUILD_FAILED = -11, TOO_LARGE = -61 };
  if (code == BUILD_FAILED) return NAME_WRONG_DEVICE;
  int lacks_memory = code == ALLOCATION_FAILED || code == OUT_OF_HOST_MEMORY || code == TOO_LARGE;
  return lacks_memory ? NAME_NO_MEMORY : driver_status(code);
}

static inline int enter(Device *device) { (void)device; return 0; }
static inline void leave(Device *device) { (void)device; }

static inline int find_driver(Device *device) {
  void *library = LIBRARY;
  DRIVER(FIND)
  return 0;
}

static inline int check_platform(Device *device, void *platform) {
  const char *wanted = (const char *)checked_platform;
  ASK(ask_platform, platform, PLATFORM_TITLE, device->platform);
  return !*wanted || strstr(device->platform, wanted) ? 0 : NAME_WRONG_DEVICE;
}

static inline int open_device(Device *device, void *queue) {
  void *platform;
  TRY(find_driver(device));
  ASK(ask_queue, queue, QUEUE_CONTEXT, device->context);
  ASK(ask_queue, queue, QUEUE_DEVICE, device->handle);
  ASK(ask_device, device->handle, DEVICE_PLATFORM, platform);
  return check_platform(device, platform);
}

/* Makes a queue on the first device of the first platform that will do. */
static inline int new_queue(Device *device, void **queue) {
  void *platforms[16], *handle;
  unsigned count = 0;
  int code;
  TRY(find_driver(device));
  device->list_platforms(COUNT(platforms), platforms, &count);
  for (unsigned n = 0; n < count && n < COUNT(platforms); n++) {
    if (check_platform(device, platforms[n])) continue;
    if (device->list_devices(platforms[n], UINT32_MAX, 1, &handle, NULL)) continue;
    void *context = device->new_context(NULL, 1, &handle, NULL, NULL, &code);
    if (!code) *queue = device->new_queue(context, handle, 0, &code);
    return code ? checked(code) : open_device(device, *queue);
  }
  return NAME_WRONG_DEVICE;
}

static inline int locate(Device *device, const void *memory, Place *place) {
  void *parent;
  size_t offset, size;
  ASK(ask_memory, memory, MEMORY_PARENT, parent);
  ASK(ask_memory, memory, MEMORY_OFFSET, offset);
  ASK(ask_memory, memory, MEMORY_SIZE, size);
  *place = (Place){parent ? parent : memory, (int64_t)offset, (int64_t)size};
  return 0;
}

/* Makes the next command follow all earlier ones, even on a queue that is out of order. */
static inline int in_order(Device *device, void *queue) {
  uint64_t flags;
  ASK(ask_queue, queue, QUEUE_FLAGS, flags);
  return flags & 1 ? checked(device->barrier(queue, 0, NULL, NULL)) : 0;
}

static inline int allocate(Device *device, void **memory, size_t size) {
  int code;
  *memory = device->allocate(device->context, 1, size, NULL, &code);
  return checked(code);
}

static inline void release(Device *device, void *memory) { device->release(memory); }

static inline int finish(Device *device, void *queue) { return checked(device->wait(queue)); }

static inline int upload(Device *device, void *memory, const void *data, size_t size, void *queue) {
  return checked(device->upload(queue, memory, 1, 0, size, data, 0, NULL, NULL));
}

static inline int download(Device *device, void *data, void *memory, size_t offset, size_t size,
                           void *queue) {
  TRY(in_order(device, queue));
  return checked(device->download(queue, memory, 1, offset, size, data, 0, NULL, NULL));
}

static inline int clear(Device *device, void *memory, size_t offset, size_t words, void *queue) {
  const uint32_t zero = 0;
  TRY(in_order(device, queue));
  return checked(device->fill(queue, memory, &zero, 4, offset, 4 * words, 0, NULL, NULL));
}

static inline int load(Device *device, Kernel *kernel, const Code *code) {
  const char *text = code->code;
  uint64_t tile_bytes;
  size_t threads;
  int status;
  ASK(ask_device, device->handle, DEVICE_TILE_BYTES, tile_bytes);
  ASK(ask_device, device->handle, DEVICE_THREADS, threads);
  if (tile_bytes < code->tile_bytes || threads < (size_t)code->threads) return NAME_WRONG_DEVICE;
  void *program = device->read(device->context, 1, &text, NULL, &status);
  TRY(checked(status));
  status = device->build(program, 1, &device->handle, "", NULL, NULL);
  if (!status) kernel->function = device->find(program, code->entry, &status);
  device->release_program(program);
  kernel->code = code;
  TRY(checked(status));
  /* NVIDIA's driver answers 256 for any kernel, yet runs one at the size that it requires. */
  if (strstr(device->platform, "NVIDIA")) return 0;
  TRY(checked(device->ask_kernel(kernel->function, device->handle, KERNEL_THREADS, sizeof threads,
                                 &threads, NULL)));
  return threads < (size_t)code->threads ? NAME_WRONG_DEVICE : 0;
}

static inline void unload(Device *device, Kernel *kernel) {
  if (kernel->function) device->unload(kernel->function);
}

/* In OpenCL C an address is two arguments: a buffer, and an offset. */
static inline int launch(Device *device, Kernel *kernel, size_t blocks, Argument *arguments,
                         size_t count, void *queue) {
  size_t threads = (size_t)kernel->code->threads, all = blocks * threads;
  unsigned place = 0;
  for (Argument *next = arguments; next < arguments + count; next++) {
    if (!next->size)
      TRY(checked(device->set_argument(kernel->function, place++, sizeof(void *), &next->memory)));
    size_t size = next->size ? next->size : sizeof(int64_t);
    TRY(checked(device->set_argument(kernel->function, place++, size, &next->value)));
  }
  TRY(in_order(device, queue));
  return checked(device->launch(queue, kernel->function, 1, NULL, &all, &threads, 0, NULL, NULL));
}
