#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

/* The kernels say where a multiply and an add fuse, and bring their own vectors. */
#ifdef __clang__
#pragma clang fp contract(off)
#else
#pragma GCC optimize("fp-contract=off", "wrapv", "no-strict-aliasing", "no-tree-loop-vectorize", "no-trapping-math")
#endif
#ifdef __FAST_MATH__
#error "-ffast-math would break the rules for NaN"
#endif

/* Generated code declares more than it uses, and passes vectors only to its own functions. */
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunknown-warning-option"
#pragma GCC diagnostic ignored "-Wpedantic"
#pragma GCC diagnostic ignored "-Wpsabi"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wparentheses"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Warray-bounds"
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wself-assign"
#pragma GCC diagnostic ignored "-Wpass-failed"
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* The widest vectors that libm has every function for. */
#if !defined(__x86_64__) || !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 235
#define LIBRARY_VECTOR_BYTES 0
#elif defined(__AVX512F__)
#define LIBRARY_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define LIBRARY_VECTOR_BYTES 32
#else
#define LIBRARY_VECTOR_BYTES 16
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t clamp(int64_t x, int64_t low, int64_t high) { return x < low ? low : MIN(x, high); }

/* Declared here, so that the copies below are private to this file. */
#define pool_run run_on_pool
typedef unsigned Dtype;
typedef struct Pool Pool;
typedef void (*ItemFn)(void *job, int worker, int64_t item);
static Pool *pool_new(int threads, bool calls_users);
static void pool_free(Pool *pool);
static int pool_size(const Pool *pool);
static bool pool_run(Pool *pool, ItemFn run, void *job, int64_t items, bool wake);
static void pool_wake(Pool *pool);
static double seconds_now(void);
static void stable_argsort(const void *keys, Dtype dtype, int64_t count, int64_t wanted, int64_t *order,
                           int64_t *spare);
