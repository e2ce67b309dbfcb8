/* This file multiplies matrices that fit a core's cache. It copies no operand, which at these sizes a BLAS spends much
 * of its time on.
 */
#include "vectors.h"

#define UNROLLED _Pragma("GCC unroll 8")

/* Compute `rows` by `vectors` vectors of the result. Both are constants, so the sums stay in registers. */
INLINE void tile(int rows, int vectors, long k, const float *a, long a_row, long a_column, const float *b, long b_row,
                 const float *start, long start_row, float *c, long c_row) {
    vec sums[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = start ? AT(start + r * start_row + v * LANES) : filled(0);
    for (; k; k--, a += a_column, b += b_row) {
        vec right[VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) right[v] = AT(b + v * LANES);
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += a[r * a_row] * right[v];
    }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) AT(c + r * c_row + v * LANES) = sums[r][v];
}

#define TILE(R, V)                                                                                        \
    case R * 8 + V:                                                                                       \
        if (V <= VECTORS)                                                                                 \
            tile(R, V, k, a + i * a_row, a_row, a_column, b + j, b_row, from, start_row, to, c_row);      \
        break;
#define TILES(R) TILE(R, 1) TILE(R, 2) TILE(R, 3) TILE(R, 4)

void product(long m, long n, long k, const float *a, long a_row, long a_column, const float *b, long b_row,
             const float *start, long start_row, float *c, long c_row) {
    for (long j = 0; j < n; j += PANEL)
        for (long i = 0; i < m; i += ROWS) {
            const float *from = start ? start + i * start_row + j : NULL;
            float *to = c + i * c_row + j;
            switch (MIN(m - i, ROWS) * 8 + MIN(n - j, PANEL) / LANES) {
                TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)
            }
        }
}

void transpose(long rows, long columns, const float *from, long from_row, float scale, float *to, long to_row) {
    ivec low, high; /* These interleave the lower halves of two vectors, and their upper halves. */
    for (int i = 0; i < LANES; i++) low[i] = i / 2 + i % 2 * LANES, high[i] = low[i] + LANES / 2;
    for (long i = 0; i < rows; i += LANES)
        for (long j = 0; j < columns; j += LANES) {
            vec block[LANES], next[LANES];
#pragma GCC unroll 16
            for (int r = 0; r < LANES; r++) {
                block[r] = filled(0);
                if (i + r < rows) block[r] = scale * AT(from + (i + r) * from_row + j);
            }
            UNROLLED for (int round = 1; round < LANES; round *= 2) {
                UNROLLED for (int r = 0; r < LANES / 2; r++) {
                    next[2 * r] = __builtin_shuffle(block[r], block[r + LANES / 2], low);
                    next[2 * r + 1] = __builtin_shuffle(block[r], block[r + LANES / 2], high);
                }
#pragma GCC unroll 16
                for (int r = 0; r < LANES; r++) block[r] = next[r];
            }
#pragma GCC unroll 16
            for (int r = 0; r < LANES; r++) AT(to + (j + r) * to_row + i) = block[r];
        }
}

void add_shares(long count, const float *shares, long pitch, float *sum) {
    long first, last;
    share(count, &first, &last);
#pragma omp barrier
    memcpy(sum + first, shares + first, (last - first) * sizeof(float));
    for (long thread = 1; thread < omp_get_num_threads(); thread++)
#pragma omp simd
        for (long i = first; i < last; i++) sum[i] += shares[thread * pitch + i];
}
