#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_max_threads() 1
#define omp_get_thread_num() 0
#endif
#ifdef _WIN32
#define aligned_alloc(alignment, size) _aligned_malloc(size, alignment)
#define free_aligned _aligned_free
#else
#define free_aligned free
#endif

/* Takes tiles from a counter and runs a pass's routines on them. The words are: the pass, the count
   of threads, this thread's tile, the counter, how many tiles are enough, and the arguments. */
int NAME_tile_loop(const int64_t *words);

typedef struct { int threads; void *tiles; size_t stride; } Device; /* a tile for each thread */
typedef struct { const Code *code; int threads; } Kernel;

static inline int enter(Device *device) { (void)device; return 0; }
static inline void leave(Device *device) { (void)device; }

static inline int open_device(Device *device, void *queue) {
  (void)queue;
  device->threads = omp_get_max_threads();
#define HAS __builtin_cpu_supports
  return @has_features@ ? 0 : NAME_WRONG_DEVICE;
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
  (void)device;
  *memory = aligned_alloc(256, size + -size % 256);
  return *memory ? 0 : NAME_NO_MEMORY;
}

static inline void release(Device *device, void *memory) { (void)device; free_aligned(memory); }

static inline int finish(Device *device, void *queue) { (void)device, (void)queue; return 0; }

static inline int upload(Device *device, void *memory, const void *data, size_t size, void *queue) {
  memcpy(memory, data, size);
  return finish(device, queue);
}

static inline int download(Device *device, void *data, void *memory, size_t offset, size_t size,
                           void *queue) {
  return upload(device, data, (char *)memory + offset, size, queue);
}

static inline int clear(Device *device, void *memory, size_t offset, size_t words, void *queue) {
  memset((char *)memory + offset, 0, 4 * words);
  return finish(device, queue);
}

static inline int load(Device *device, Kernel *kernel, const Code *code) {
  *kernel = (Kernel){code, code->threads < device->threads ? code->threads : device->threads};
  if (code->tile_bytes >= device->stride) {
    release(device, device->tiles);
    device->stride = code->tile_bytes / 256 * 256 + 256;
    TRY(allocate(device, &device->tiles, device->stride * device->threads));
    memset(device->tiles, 0, device->stride * device->threads); /* idle lanes compute on it */
  }
#ifdef _OPENMP
#pragma omp parallel num_threads(kernel->threads) /* starts them before the first run */
  { volatile int started = 1; (void)started; }
#endif
  return 0;
}

static inline void unload(Device *device, Kernel *kernel) {
  (void)kernel;
  release(device, device->tiles);
  device->tiles = NULL;
}

static inline int launch(Device *device, Kernel *kernel, size_t blocks, Argument *arguments,
                         size_t count, void *queue) {
  _Alignas(64) int64_t counter[8] = {0};
  (void)blocks;
#ifdef _OPENMP
#pragma omp parallel num_threads(kernel->threads) if (kernel->threads > 1)
#endif
  {
    char *tile = (char *)device->tiles + device->stride * omp_get_thread_num();
    int64_t words[5 + @most_arguments@] = {
        (intptr_t)kernel->code->code, kernel->threads, (intptr_t)tile, (intptr_t)counter, -1};
    for (size_t n = 0; n < count; n++)
      words[5 + n] = arguments[n].value.whole + (intptr_t)arguments[n].memory;
    NAME_tile_loop(words);
  }
  return finish(device, queue);
}
