/* This kernel multiplies matrices of any size on all threads, and does what follows a linear layer's product while the
 * result is still in the cache.
 *
 * Each thread owns a rectangle of the result. It copies DEPTH by SPAN of the right operand into panels, which stay in
 * its second-level cache, and passes the left operand by them. So the result does not depend on the number of threads.
 */
#include "vectors.h"

enum { DEPTH = 256, SPAN = 8 * PANEL, STRIP = 48 }; /* A transposed left operand is copied STRIP rows at a time. */

/* This describes c = bias + a b, where a is [m, k] and b is [k, n]. Any pointer after `c` may be NULL. */
typedef struct {
    long count; /* the number of such products, whose a, b, c and `plus` follow each other in memory */
    long m, n, k, a_transposed, b_transposed, relu, level;
    const float *a, *b;
    float *c;
    const float *bias;
    const uint16_t *bits; /* An element is dropped if its random bits are below `level`. */
    const float *gate;    /* This output of a ReLU and dropout takes a gradient back through both. */
    float *sums;          /* With `a_transposed`, this gets the sum of each row of a. */
    const float *plus;    /* With this, the result is alpha c + beta plus. */
    float alpha, beta;
} Job;

static __thread float panels[DEPTH * SPAN] __attribute__((aligned(64))), strip[DEPTH * STRIP];

static void copy_panels(const Job *job, long term, long depth, long column, long span) {
    if (job->b_transposed)
        for (long p = 0; p < span; p += PANEL)
            transpose(MIN(PANEL, span - p), depth, job->b + (column + p) * job->k + term, job->k, 1,
                      panels + p * depth, PANEL);
    else
        for (long t = 0; t < depth; t++)
            for (long j = 0; j < span; j += LANES)
                AT(panels + j / PANEL * PANEL * depth + t * PANEL + j % PANEL) =
                    AT(job->b + (term + t) * job->n + column + j);
}

static void copy_strip(const Job *job, long term, long depth, long row, long rows, int with_sums) {
    for (long i = 0; i < rows; i += LANES) {
        const float *from = job->a + term * job->m + row + i;
        vec sum = filled(0);
        for (long t = 0; t < depth; t++) sum += AT(strip + t * STRIP + i) = AT(from + t * job->m);
        if (with_sums && term) sum += AT(job->sums + row + i);
        if (with_sums) AT(job->sums + row + i) = sum;
    }
}

/* Apply what follows the product to `count` elements of the result. */
static void finish(const Job *job, long first, long count) {
    float scale = 65536.0f / (65536 - job->level), *c = job->c + first;
    int least = job->level;
    if (job->plus)
        for (long i = 0; i < count; i += LANES) AT(c + i) = job->alpha * AT(c + i) + job->beta * AT(job->plus + first + i);
    if (job->relu)
        for (long i = 0; i < count; i += LANES) AT(c + i) = where(AT(c + i) < 0, filled(0), AT(c + i));
    if (job->bits)
#pragma omp simd
        for (long i = 0; i < count; i++) c[i] *= scale * (job->bits[first + i] >= least);
    if (job->gate)
        for (long i = 0; i < count; i += LANES)
            AT(c + i) = where(AT(job->gate + first + i) > 0, AT(c + i) * scale, filled(0));
}

static void rectangle(const Job *job, long top, long bottom, long left, long right) {
    long n = job->n, k = job->k, step = round_up((k + (k - 1) / DEPTH) / (1 + (k - 1) / DEPTH), LANES);
    for (long column = left; column < right; column += SPAN)
        for (long term = 0; term < k; term += step) {
            long span = MIN(SPAN, right - column), depth = MIN(step, k - term);
            copy_panels(job, term, depth, column, span);
            for (long row = top; row < bottom; row += ROWS) {
                long rows = MIN(ROWS, bottom - row), within = (row - top) % STRIP;
                if (job->a_transposed && !within)
                    copy_strip(job, term, depth, row, MIN(STRIP, bottom - row), job->sums && !column);
                for (long p = 0; p < span; p += PANEL) {
                    float *c = job->c + row * n + column + p;
                    const float *start = term ? c : job->bias ? job->bias + column + p : NULL;
                    const float *a = job->a_transposed ? strip + within : job->a + row * k + term;
                    product(rows, MIN(PANEL, span - p), depth, a, job->a_transposed ? 1 : k,
                            job->a_transposed ? STRIP : 1, panels + p * depth, PANEL, start, term ? n : 0, c, n);
                }
                for (long r = row; term + depth == k && r < row + rows; r++) finish(job, r * n + column, span);
            }
        }
}

/* n is a multiple of LANES. So is m if a is transposed, and k if b is. */
void multiply(const Job *job, long threads) {
    long rows = round_up(job->m, LANES) / LANES, columns = round_up(job->n, PANEL) / PANEL, across = 1, least = -1;
    long each = 1; /* the fewest parts of each product that keep all threads equally busy */
    while (each * job->count % threads) each++;
    /* Choose the grid whose largest rectangle is quickest. Copying an operand costs as much as 16 rows or columns. */
    for (long option = 1; option <= each; option++) {
        long height = round_up(rows, each / option) / (each / option) * LANES;
        long width = MIN(job->n, round_up(columns, option) / option * PANEL), cost = (height + 16) * (width + 16);
        if (least < 0 || cost < least) across = option, least = cost;
    }
    long down = each / across;
#pragma omp parallel for num_threads(threads)
    for (long part = 0; part < job->count * down * across; part++) {
        long which = part / across / down, i = part / across % down, j = part % across;
        long top = rows * i / down * LANES, bottom = MIN(job->m, rows * (i + 1) / down * LANES);
        Job one = *job;
        one.a += which * one.m * one.k, one.b += which * one.k * one.n, one.c += which * one.m * one.n;
        if (one.plus) one.plus += which * one.m * one.n;
        if (top < bottom)
            rectangle(&one, top, bottom, columns * j / across * PANEL, MIN(one.n, columns * (j + 1) / across * PANEL));
    }
}

long is_intel(void) { return __builtin_cpu_is("intel"); }
