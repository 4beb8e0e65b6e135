/* A plan that fusefft exported: its kernels, its tables and its launches. See NAME.h. */
#include <float.h>
#include <@math@.h>

#include "NAME_device.h"

/* Memory that a plan allocates, with what it holds at first, if anything. */
typedef struct { const void *contents; size_t size; } Block;

/* An array of a run: where its first element lies in its buffer, and the bytes that it reaches. */
typedef struct { int64_t start, low, high, alignment; int is_written; } Extent;

/* Two arrays that may overlap, at this distance from the first to the second. */
typedef struct { size_t first, second; int64_t distance; } Overlap;

/* Words in the workspace to which kernels raise the top 32 bits of the largest magnitude that they
   store, and the keys from which that overflows: of a float, and with the top bit of a double. */
typedef struct { size_t offset; uint32_t single, real; } Peak;

#include "NAME_data.h"

/* Each of these lists ends with an entry that is not used, since C has no empty arrays. */
static const Code codes[] = {@codes@{0}};
static const Block blocks[] = {@blocks@{0}};
static const Extent extents[] = {@extents@{0}};
static const Overlap overlaps[] = {@overlaps@{0}};
static const Peak peaks[] = {@peaks@{0}};
#define EACH(n, list) for (size_t n = 0; n + 1 < COUNT(list); n++)

enum { WORKSPACE, PEAK_SLOTS = @peak_slots@ };

struct NAME_plan {
  Device device;
  Kernel kernels[COUNT(codes)];
  void *memory[COUNT(blocks)];
};

static int clear_peaks(NAME_plan *plan, void *queue) {
  EACH(n, peaks)
    TRY(clear(&plan->device, plan->memory[WORKSPACE], peaks[n].offset, PEAK_SLOTS, queue));
  return finish(&plan->device, queue);
}

static int read_peaks(NAME_plan *plan, void *queue) {
  uint32_t keys[PEAK_SLOTS];
  int status = 0;
  EACH(n, peaks) {
    TRY(download(&plan->device, keys, plan->memory[WORKSPACE], peaks[n].offset, sizeof keys, queue));
    for (int slot = 0; slot < PEAK_SLOTS; slot++)
      if (keys[slot] >= (keys[slot] >> 31 ? peaks[n].real : peaks[n].single)) status = NAME_OVERFLOW;
  }
  TRY(clear_peaks(plan, queue));
  return status;
}

static int prepare(NAME_plan *plan, void *queue) {
  EACH(n, codes) TRY(load(&plan->device, &plan->kernels[n], &codes[n]));
  EACH(n, blocks) {
    if (blocks[n].size) TRY(allocate(&plan->device, &plan->memory[n], blocks[n].size));
    if (blocks[n].contents)
      TRY(upload(&plan->device, plan->memory[n], blocks[n].contents, blocks[n].size, queue));
  }
  return clear_peaks(plan, queue);
}

static int check_arrays(NAME_plan *plan, const void *const *arrays) {
  Place places[COUNT(extents)];
  EACH(n, extents) {
    const Extent *extent = &extents[n];
    if (extent->low == extent->high) continue;
    if (!arrays[n]) return NAME_BAD_ARRAY;
    TRY(locate(&plan->device, arrays[n], &places[n]));
    places[n].at += extent->start;
    if (places[n].at % extent->alignment) return NAME_BAD_ARRAY;
    if (places[n].room < extent->start + extent->high) return NAME_BAD_ARRAY;
    for (size_t m = 0; m < n; m++) {
      const Extent *other = &extents[m];
      if (other->low == other->high || !(extent->is_written || other->is_written)) continue;
      int64_t distance = places[n].at - places[m].at;
      int meets = distance + extent->low < other->high && other->low < distance + extent->high;
      EACH(k, overlaps)
        meets &= overlaps[k].first != m || overlaps[k].second != n || overlaps[k].distance != distance;
      if (meets && places[n].owner == places[m].owner) return NAME_OVERLAP;
    }
  }
  return 0;
}

#define AT(memory, offset) {0, memory, {.whole = offset}}
#define WHOLE(number) {8, NULL, {.whole = number}}
#define SINGLE(number) {4, NULL, {.single = (float)(number)}}
#define REAL(number) {8, NULL, {.real = number}}
#define CLEAR(memory, offset, words) TRY(clear(&plan->device, memory, offset, words, queue))
#define LAUNCH(kernel, blocks, ...) do { \
    Argument given[] = {__VA_ARGS__}; \
    TRY(launch(&plan->device, &plan->kernels[kernel], blocks, given, COUNT(given), queue)); \
  } while (0)
#define CHECK_SCALE(size) \
  if (size && isfinite(size) && (size < FLT_MIN || size > FLT_MAX)) return NAME_BAD_SCALE

static int run(NAME_plan *plan, void *queue@parameters@) {
  const void *arrays[] = {@arrays@NULL};
  TRY(check_arrays(plan, arrays));
@statements@
  return @checks_at_once@ ? read_peaks(plan, queue) : 0;
}

/* Returns the status of a call that is made with the plan's device current. */
#define RETURN_ON_DEVICE(call) do { \
    if (!plan) return NAME_NO_PLAN; \
    TRY(enter(&plan->device)); \
    int status = call; \
    leave(&plan->device); \
    return status; \
  } while (0)

int NAME_run(NAME_plan *plan, void *queue@parameters@) {
  RETURN_ON_DEVICE(run(plan, queue@passed@));
}

int NAME_check(NAME_plan *plan, void *queue) { RETURN_ON_DEVICE(read_peaks(plan, queue)); }

static int load_all(NAME_plan *plan, void *queue) { RETURN_ON_DEVICE(prepare(plan, queue)); }

int NAME_create(NAME_plan **plan, void *queue) {
  if (!plan) return NAME_NO_PLAN;
  if (!(*plan = calloc(1, sizeof **plan))) return NAME_NO_MEMORY;
  int status = open_device(&(*plan)->device, queue);
  if (status) free(*plan);
  else if ((status = load_all(*plan, queue))) NAME_destroy(*plan);
  if (status) *plan = NULL;
  return status;
}

void NAME_destroy(NAME_plan *plan) {
  if (plan && !enter(&plan->device)) {
    EACH(n, blocks) if (plan->memory[n]) release(&plan->device, plan->memory[n]);
    EACH(n, codes) unload(&plan->device, &plan->kernels[n]);
    leave(&plan->device);
  }
  free(plan);
}

const char *NAME_error(int status) {
  static _Thread_local char text[64];
  switch (status) {
    case 0: return "success";
    case NAME_NO_DRIVER: return "the driver's library is not installed";
    case NAME_WRONG_DEVICE: return "the plan needs another device: it is for @device@";
    case NAME_NO_MEMORY: return "there is not enough memory";
    case NAME_BAD_ARRAY: return "an array is NULL, too small, or not aligned as the header says";
    case NAME_OVERLAP: return "an array that is written overlaps another";
    case NAME_BAD_SCALE: return "the scale times the norm does not fit single precision";
    case NAME_OVERFLOW: return "a result overflowed the type in which it is stored";
    case NAME_NO_PLAN: return "the plan is NULL";
  }
  if (status < NAME_DRIVER_FAILED) return "this is no status of the library's";
  snprintf(text, sizeof text, "the driver failed with its code %d", status - NAME_DRIVER_FAILED);
  return text;
}
