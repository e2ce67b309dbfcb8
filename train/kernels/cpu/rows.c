/* These kernels work on each token's row by itself: dropout, layer normalisation and rotary positions.
 *
 * An array that is declared `void` holds floats, or bf16 numbers if `bf16` is set.
 */
#include "vectors.h"

/* Write the next numbers of the generator SFC64, as NumPy would from this state, but without a call for each. */
void draw(long count, const uint64_t *state, uint64_t *out) {
    uint64_t a = state[0], b = state[1], c = state[2], counter = state[3];
    for (long i = 0; i < count; i++) {
        uint64_t number = out[i] = a + b + counter++;
        a = b ^ b >> 11, b = c + (c << 3), c = (c << 24 | c >> 40) + number;
    }
}

/* Compute out = plus + scale * x where `bits` reach `level` and `gate` is positive, and out = plus elsewhere.
 *
 * `bits`, `gate` and `plus` may be NULL, and `out` may be `x`.
 */
void drop(long count, const void *x, const uint16_t *bits, long level, const void *gate, const void *plus, void *out,
          long bf16, long threads) {
#pragma omp parallel for num_threads(threads)
    for (long i = 0; i < count; i += LANES) {
        vec scale = filled(65536.0f / (65536 - level));
        if (bits) scale = where(__builtin_convertvector(*(const hvec *)(bits + i), ivec) >= (int)level, scale, filled(0));
        if (gate) scale = where(load(gate, i, bf16) > 0, scale, filled(0));
        store(out, i, bf16, (plus ? load(plus, i, bf16) : filled(0)) + load(x, i, bf16) * scale);
    }
}

/* Normalise each row. `moments` gets its mean and the inverse of its deviation. */
void norm(long rows, long width, const void *x, const float *weight, const float *bias, double epsilon, void *out,
          float *moments, long bf16, long threads) {
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < rows; row++) {
        long own = row * width;
        vec sum = filled(0), squares = filled(0);
        for (long i = 0; i < width; i += LANES) sum += load(x, own + i, bf16);
        float mean = total(sum) / width;
        for (long i = 0; i < width; i += LANES) {
            vec centred = load(x, own + i, bf16) - mean;
            squares += centred * centred;
        }
        float inverse = 1 / sqrtf(total(squares) / width + (float)epsilon);
        for (long i = 0; i < width; i += LANES)
            store(out, own + i, bf16, (load(x, own + i, bf16) - mean) * inverse * AT(weight + i) + AT(bias + i));
        moments[2 * row] = mean, moments[2 * row + 1] = inverse;
    }
}

/* `sums` gets the gradients of the weight and the bias, as [2, width]. `shares` is scratch of that size a thread. */
void norm_backward(long rows, long width, const void *grad, const void *x, const float *weight, const float *moments,
                   void *dx, float *sums, float *shares, long bf16, long threads) {
#pragma omp parallel num_threads(threads)
    {
        long first, last;
        share(rows, &first, &last);
        float *mine = memset(shares + omp_get_thread_num() * 2 * width, 0, 2 * width * sizeof(float));
        for (long row = first, own = first * width; row < last; row++, own += width) {
            float mean = moments[2 * row], inverse = moments[2 * row + 1];
            vec sum = filled(0), along = filled(0);
            for (long i = 0; i < width; i += LANES) {
                vec g = load(grad, own + i, bf16), normal = (load(x, own + i, bf16) - mean) * inverse;
                vec weighted = g * AT(weight + i);
                sum += weighted, along += weighted * normal;
                AT(mine + i) += g * normal, AT(mine + width + i) += g;
            }
            float shift = total(sum) / width, slope = total(along) / width * inverse;
            for (long i = 0; i < width; i += LANES) {
                vec g = load(grad, own + i, bf16), centred = load(x, own + i, bf16) - mean;
                store(dx, own + i, bf16, (g * AT(weight + i) - shift - centred * slope) * inverse);
            }
        }
        add_shares(2 * width, shares, 2 * width, sums);
    }
}

/* Rotate each pair of columns of [rows, heads, width] forwards, or with a `sign` of -1 backwards.
 *
 * `table` is [positions, 2, width]: each column's cosine, and its sine with a minus for the first of a pair.
 */
void rotate(long rows, long heads, long width, const float *x, long x_row, const int32_t *positions,
            const float *table, double sign, float *out, long threads) {
    ivec partners;
    for (int i = 0; i < LANES; i++) partners[i] = i ^ 1;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < rows; row++) {
        const float *cosines = table + 2 * width * positions[row], *sines = cosines + width;
        for (long head = 0; head < heads; head++)
            for (long i = 0; i < width; i += LANES) {
                vec own = AT(x + row * x_row + head * width + i);
                vec across = __builtin_shuffle(own, partners) * AT(sines + i);
                AT(out + (row * heads + head) * width + i) = own * AT(cosines + i) + (float)sign * across;
            }
    }
}
