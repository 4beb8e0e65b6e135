/* What the library and its example need of their device. It is not for other programs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "NAME.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define TRY(call) do { int failure = (call); if (failure) return failure; } while (0)

/* A kernel as it is stored. On the CPU, `threads` is the most that may share it. */
typedef struct {
  const void *code;
  const char *entry;
  int threads;
  size_t tile_bytes;
  int cluster, starts_early;
} Code;

/* One argument of a kernel. If it is an address, its value is an offset into `memory`. */
typedef struct {
  size_t size;
  const void *memory;
  union { int64_t whole; float single; double real; } value;
} Argument;

/* Where an array lies. Two can share memory only if they have the same owner. */
typedef struct { const void *owner; int64_t at, room; } Place;

static inline int driver_status(int code) { return code ? NAME_DRIVER_FAILED + abs(code) : 0; }

/* The driver is opened at run time, so building needs none of the vendor's tools. DRIVER(F) lists
   each function that is used, with its result and parameters, its symbol, and its name here. */
#if @has_driver@
#ifdef _WIN32
#include <windows.h>
#define OPEN_LIBRARY(windows, others) (void *)LoadLibraryA(windows)
#define LOADED_LIBRARY(name) (void *)GetModuleHandleA(name)
#define dlsym(library, symbol) (void *)GetProcAddress(library, symbol)
#else
#include <dlfcn.h>
#define OPEN_LIBRARY(windows, others) dlopen(others, RTLD_NOW)
#define LOADED_LIBRARY(name) dlopen(name, RTLD_NOW | RTLD_NOLOAD)
#endif
#define DECLARE(result, parameters, symbol, name) result(*name) parameters;
#define FIND(result, parameters, symbol, name) \
  if (!library || !(*(void **)&device->name = dlsym(library, #symbol))) return NAME_NO_DRIVER;
#endif

@back_end@
