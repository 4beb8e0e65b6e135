/* A plan that fusefft exported for @device@.

   Every function returns a status, which is 0 for success. A queue is @queue@.

   Threads: any thread may call any function, and different plans may be used at once. The runs of
   one plan share its state and its workspace (@workspace_bytes@ bytes), so they must not overlap:
   call it from one thread at a time, and use one queue or order the queues. */
#ifndef NAME_EXPORTED_H
#define NAME_EXPORTED_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct NAME_plan NAME_plan;
@array_type@

enum {
  NAME_NO_DRIVER = 1,
  NAME_WRONG_DEVICE,
  NAME_NO_MEMORY,
  NAME_BAD_ARRAY,
  NAME_OVERLAP,
  NAME_BAD_SCALE,
  NAME_OVERFLOW,
  NAME_NO_PLAN,
  NAME_DRIVER_FAILED = 1000 /* plus the magnitude of the driver's own code */
};

/* Loads the kernels and tables, allocates the workspace, and waits for that. The plan belongs to
   @owner@. After a failure *plan is NULL. */
int NAME_create(NAME_plan **plan, void *queue);

/* Runs the plan. It allocates nothing, and on a GPU it queues the work and does not wait.

   Strides are in bytes, for the axes from first to last; Fortran declares the axes in reverse. A
   complex number is its real part and then its imaginary part. An array that is written may overlap
   another only as said here.

@arguments@ */
int NAME_run(NAME_plan *plan, void *queue@parameters@);

/* Waits for the queue. Returns NAME_OVERFLOW if, in any run since the last check, a transform's
   result did not fit the narrower type in which it is stored. @overflow@ */
int NAME_check(NAME_plan *plan, void *queue);

/* Frees the plan, whose queued work must have finished. NULL is allowed. */
void NAME_destroy(NAME_plan *plan);

/* Describes a status. The text lasts until this thread's next call of this function. */
const char *NAME_error(int status);

#ifdef __cplusplus
}
#endif

#endif
