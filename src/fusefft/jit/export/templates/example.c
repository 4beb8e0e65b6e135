/* Runs the library NAME on noise, and compares its results with a known answer, which fusefft
   computed on the host in double precision. It returns 0 only if they agree.

   A program of your own needs only NAME.h, and its usual calls for queues and memory. */
#include <math.h>

#include "NAME_device.h"

/* A number of a result: its offset in bytes, its value, and how far rounding may move it. */
typedef struct { int64_t offset; double value, tolerance; } Sample;

/* A buffer of numbers of one kind: 'f'loat, 'b'float16, 'i'nteger or 'u'nsigned. */
typedef struct {
  size_t size, start;
  char kind;
  int number_size;
  const void *palette; /* for an input, the 256 numbers from which it is drawn */
  const Sample *samples;
  size_t sample_count;
} Buffer;

#include "NAME_answer.h"

static const Buffer buffers[] = {@buffers@};

static double number_at(const char *place, char kind, int size) {
  union { uint64_t bits; double real; float single; } number = {0};
  memcpy(&number, place, size);
  uint64_t sign = (uint64_t)1 << (8 * size - 1);
  if (kind == 'u') return (double)number.bits;
  if (kind == 'i') return (double)(int64_t)((number.bits ^ sign) - sign);
  if (kind == 'b') number.bits <<= 16;
  if (kind == 'b' || size > 2) return size == 8 ? number.real : number.single;
  int exponent = number.bits >> 10 & 31, fraction = number.bits & 1023;
  double magnitude = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
  return exponent == 31 ? NAN : number.bits & sign ? -magnitude : magnitude;
}

static void fill(char *host, const Buffer *buffer, uint64_t seed) {
  size_t size = buffer->number_size;
  for (uint64_t n = 0; n < buffer->size / size; n++) {
    uint64_t hash = (n + (seed << 48)) * @first_factor@;
    hash = (hash ^ hash >> 32) * @second_factor@;
    memcpy(host + n * size, (const char *)buffer->palette + (hash >> 56) * size, size);
  }
}

static size_t compared, wrong;

static void compare(const char *host, const Buffer *buffer) {
  for (const Sample *next = buffer->samples; next < buffer->samples + buffer->sample_count; next++) {
    double found = number_at(host + buffer->start + next->offset, buffer->kind, buffer->number_size);
    compared++;
    if (!(fabs(found - next->value) <= next->tolerance) && wrong++ < 5)
      printf("a number is %.9g, and should be %.9g\n", found, next->value);
  }
}

static int run_and_compare(void) {
  Device device = {0};
  NAME_plan *plan;
  void *queue, *memory[COUNT(buffers)];
  char *host[COUNT(buffers)];
  TRY(new_queue(&device, &queue));
  TRY(enter(&device));
  for (size_t n = 0; n < COUNT(buffers); n++) {
    if (!(host[n] = calloc(buffers[n].size, 1))) return NAME_NO_MEMORY;
    if (buffers[n].palette) fill(host[n], &buffers[n], n);
    TRY(allocate(&device, &memory[n], buffers[n].size));
    TRY(upload(&device, memory[n], host[n], buffers[n].size, queue));
  }

  TRY(NAME_create(&plan, queue));
  TRY(NAME_run(plan, queue@arguments@));
  TRY(NAME_check(plan, queue));
  NAME_destroy(plan);

  for (size_t n = 0; n < COUNT(buffers); n++) {
    TRY(download(&device, host[n], memory[n], 0, buffers[n].size, queue));
    if (buffers[n].samples) compare(host[n], &buffers[n]);
    release(&device, memory[n]);
    free(host[n]);
  }
  return 0;
}

int main(void) {
  int status = run_and_compare();
  if (status) printf("NAME failed: %s\n", NAME_error(status));
  else if (wrong) printf("NAME is WRONG in %zu of %zu numbers\n", wrong, compared);
  else if (!compared) printf("NAME has no finite answer to be compared with\n");
  else printf("NAME agrees with the known answer in all %zu numbers compared\n", compared);
  return status || wrong || !compared;
}
