/* This header holds what all CPU kernels share: a vector of floats as wide as the CPU's, and a matrix product on it.
 *
 * It uses GCC's vector extensions and no intrinsics, so the same code compiles for any CPU.
 */
#pragma once
#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

/* A product keeps ROWS times VECTORS sums in registers, which leaves just enough of them for its operands. */
#if defined(__AVX512F__)
enum { LANES = 16, VECTORS = 4 };
#elif defined(__AVX__)
enum { LANES = 8, VECTORS = 2 };
#else
enum { LANES = 4, VECTORS = 2 };
#endif
enum { ROWS = 6, PANEL = LANES * VECTORS };

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define AT(pointer) (*(vec *)(pointer))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

INLINE long round_up(long n, long unit) { return (n + unit - 1) / unit * unit; }
INLINE vec filled(float x) { return x - (vec){0}; }
INLINE vec where(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE vec larger(vec a, vec b) { return where(a > b, a, b); }

/* Read the vector that starts at element `i` of an array of floats, or of bf16 numbers if `bf16` is set. */
INLINE vec load(const void *from, long i, long bf16) {
    if (!bf16) return AT((const float *)from + i);
    return (vec)(__builtin_convertvector(*(const hvec *)((const uint16_t *)from + i), uvec) << 16);
}

/* Write a vector likewise. It is rounded to the nearest bf16, with ties to even, and NaN stays NaN. */
INLINE void store(void *to, long i, long bf16, vec x) {
    uvec rounded = (uvec)where(x == x, (vec)((uvec)x + 0x7fff + ((uvec)x >> 16 & 1)), filled(NAN));
    if (bf16)
        *(hvec *)((uint16_t *)to + i) = __builtin_convertvector(rounded >> 16, hvec);
    else
        AT((float *)to + i) = x;
}

INLINE float total(vec x) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < LANES; i++) sum += x[i];
    return sum;
}

/* Return e to the x, for x <= 0, within a relative 2e-7. NaN stays NaN.
 *
 * Below -40 it returns zero, so that no product of two results is a subnormal number, which a CPU is slow on.
 */
INLINE vec exponential(vec x) {
    const float rounder = 12582912.0f; /* Adding 1.5 * 2^23 leaves the nearest integer in the lowest bits. */
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec series = ((((r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r * r + r + 1.0f;
    return where(x < -40.0f, filled(0), series * (vec)(((uvec)shifted << 23) + 0x3f800000u));
}

/* Set [first, last) to this thread's share of `count` items. A fixed share keeps sums the same in every run. */
INLINE void share(long count, long *first, long *last) {
    long thread = omp_get_thread_num(), threads = omp_get_num_threads();
    *first = count * thread / threads, *last = count * (thread + 1) / threads;
}

/* Compute c = start + a b, on one thread. `a` is [m, k] with any strides, so it may be transposed.
 *
 * `b` is [k, n], and n is a multiple of LANES. `start` is NULL for zeros, `c` to accumulate, or a bias with a
 * `start_row` of 0. Names that end in `_row` and `_column` are strides.
 */
void product(long m, long n, long k, const float *a, long a_row, long a_column, const float *b, long b_row,
             const float *start, long start_row, float *c, long c_row);

/* Write `scale` times the transpose of `from`, which is [rows, columns] with columns a multiple of LANES.
 *
 * Each new row is filled up with zeros to whole vectors.
 */
void transpose(long rows, long columns, const float *from, long from_row, float scale, float *to, long to_row);

/* Add up one array of `count` floats from each thread, `pitch` apart. All threads of a parallel region call it. */
void add_shares(long count, const float *shares, long pitch, float *sum);
