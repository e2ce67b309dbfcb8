/* This kernel fuses the output projection, label-smoothed cross-entropy and all their gradients.
 *
 * It takes CHUNK tokens at a time, and each thread owns a part of the vocabulary, which it goes through in tiles. A
 * tile's logits are [entries, tokens], so each lane of a vector is a token. They are written once and read once.
 */
#include "vectors.h"

enum { CHUNK = 256, PITCH = CHUNK + 16, TILE = 96 }; /* PITCH keeps a tile's rows out of one set of the cache. */

typedef struct {
    long tokens, width, vocabulary;
    double smoothing;
    const float *x, *weight, *bias; /* `bias` may be NULL. */
    const int64_t *labels;          /* A negative label is not counted. */
    float *losses;                  /* [2, tokens], with and without smoothing */
    float *dx, *dweight, *dbias;    /* `dx` is NULL if no gradient is wanted. */
    float *scratch;
} Job;

/* These are the parts of the scratch. Those that are by tile are [tiles, CHUNK]. */
typedef struct {
    float *logits, *tops, *masses, *sums, *turned, *panels, *rights, *uniform, *dx;
} Room;

static long lay_out(const Job *job, long threads, Room *room) {
    long tiles = (job->vocabulary + TILE - 1) / TILE, panels = round_up(job->width, PANEL) * CHUNK, used = 0;
    float **parts[] = {&room->logits, &room->tops,   &room->masses,  &room->sums, &room->turned,
                       &room->panels, &room->rights, &room->uniform, &room->dx};
    long sizes[] = {job->vocabulary * PITCH, tiles * CHUNK, tiles * CHUNK, tiles * CHUNK, panels,
                    panels, CHUNK, CHUNK, threads * CHUNK * job->width};
    for (int i = 0; i < 9; used += sizes[i++]) *parts[i] = job->scratch + used;
    return used;
}

/* Return the number of floats that `smoothed_loss` needs as scratch. */
long loss_scratch(const Job *job, long threads) { return lay_out(job, threads, &(Room){0}); }

/* Compute a tile's logits, and leave the exponential of each less the tile's largest for that token. */
static void exponentiate(const Job *job, Room room, long tile, long start, long count) {
    long first = tile * TILE, entries = MIN(TILE, job->vocabulary - first), lanes = round_up(count, LANES);
    for (long p = 0; p < lanes; p += PANEL) {
        float *logits = room.logits + first * PITCH + p;
        long columns = MIN(PANEL, lanes - p);
        product(entries, columns, job->width, job->weight + first * job->width, job->width, 1,
                room.turned + p * job->width, PANEL, NULL, 0, logits, PITCH);
        for (long t = p; t < MIN(count, p + PANEL); t++) {
            long label = job->labels[start + t];
            if (first <= label && label < first + entries)
                room.rights[t] = room.logits[label * PITCH + t] + (job->bias ? job->bias[label] : 0);
        }
        for (long i = 0; i < columns; i += LANES) {
            vec top = filled(-INFINITY), sum = filled(0), mass = filled(0);
            for (long e = 0; e < entries; e++) {
                vec logit = AT(logits + e * PITCH + i) += job->bias ? job->bias[first + e] : 0;
                top = larger(top, logit), sum += logit;
            }
            for (long e = 0; e < entries; e++)
                mass += AT(logits + e * PITCH + i) = exponential(AT(logits + e * PITCH + i) - top);
            long own = tile * CHUNK + p + i;
            AT(room.tops + own) = top, AT(room.masses + own) = mass, AT(room.sums + own) = sum;
        }
    }
}

/* Join the tiles for one vector of tokens: write their losses, and turn `tops` into what makes probabilities. */
static void normalise(const Job *job, Room room, long tiles, long start, long count, long i) {
    vec top = filled(-INFINITY), sum = filled(0), mass = filled(0), counted = filled(0);
    for (long own = i; own < tiles * CHUNK; own += CHUNK) top = larger(top, AT(room.tops + own));
    for (long own = i; own < tiles * CHUNK; own += CHUNK) {
        mass += AT(room.masses + own) * (AT(room.tops + own) = exponential(AT(room.tops + own) - top));
        sum += AT(room.sums + own);
    }
    for (long t = i; t < MIN(count, i + LANES); t++) {
        float *smoothed = job->losses + start + t, *plain = smoothed + job->tokens;
        *smoothed = *plain = 0;
        if (job->labels[start + t] < 0) continue;
        double log_sum = top[t - i] + log(mass[t - i]);
        *plain = log_sum - room.rights[t];
        *smoothed = (1 - job->smoothing) * *plain + job->smoothing * (log_sum - sum[t - i] / job->vocabulary);
        counted[t - i] = 1;
    }
    for (long own = i; own < tiles * CHUNK; own += CHUNK) AT(room.tops + own) *= counted / mass;
    AT(room.uniform + i) = counted * (float)(job->smoothing / job->vocabulary);
}

/* Turn a tile into the gradient of its logits, and add what follows from it to the other gradients. */
static void differentiate(const Job *job, Room room, long tile, long start, long count, float *dx) {
    long first = tile * TILE, entries = MIN(TILE, job->vocabulary - first), width = job->width;
    float *grad = room.logits + first * PITCH, *dweight = job->dweight + first * width;
    for (long e = 0; e < entries; e++) {
        vec sum = filled(0);
        for (long i = 0; i < count; i += LANES) {
            float *own = grad + e * PITCH + i;
            sum += AT(own) = AT(own) * AT(room.tops + tile * CHUNK + i) - AT(room.uniform + i);
        }
        if (job->bias) job->dbias[first + e] = (start ? job->dbias[first + e] : 0) + total(sum);
    }
    for (long t = 0; t < count; t++) {
        long label = job->labels[start + t];
        if (label < first || label >= first + entries) continue;
        room.logits[label * PITCH + t] -= 1 - job->smoothing;
        if (job->bias) job->dbias[label] -= 1 - job->smoothing;
    }
    for (long p = 0; p < width; p += PANEL)
        product(entries, MIN(PANEL, width - p), count, grad, PITCH, 1, room.panels + p * CHUNK, PANEL,
                start ? dweight + p : NULL, width, dweight + p, width);
    for (long p = 0; p < width; p += PANEL) {
        float panel[TILE * PANEL] __attribute__((aligned(64)));
        long columns = MIN(PANEL, width - p);
        for (long e = 0; e < entries; e++)
            for (long i = 0; i < columns; i += LANES)
                AT(panel + e * PANEL + i) = AT(job->weight + (first + e) * width + p + i);
        product(count, columns, entries, grad, 1, PITCH, panel, PANEL, dx + p, width, dx + p, width);
    }
}

void smoothed_loss(const Job *job, long threads) {
    Room room;
    lay_out(job, threads, &room);
    long tiles = (job->vocabulary + TILE - 1) / TILE, width = job->width;
#pragma omp parallel num_threads(threads)
    for (long start = 0, first, last; start < job->tokens; start += CHUNK) {
        long count = MIN(CHUNK, job->tokens - start);
        const float *x = job->x + start * width;
#pragma omp for
        for (long t = 0; t < count; t += PANEL) {
            transpose(MIN(PANEL, count - t), width, x + t * width, width, 1, room.turned + t * width, PANEL);
            for (long row = t; row < MIN(count, t + PANEL); row++)
                for (long i = 0; i < width; i += LANES)
                    AT(room.panels + i / PANEL * PANEL * CHUNK + row * PANEL + i % PANEL) = AT(x + row * width + i);
        }
        share(tiles, &first, &last);
        for (long tile = first; tile < last; tile++) exponentiate(job, room, tile, start, count);
#pragma omp barrier
#pragma omp for
        for (long i = 0; i < count; i += LANES) normalise(job, room, tiles, start, count, i);
        if (!job->dx) continue;
        float *dx = room.dx + omp_get_thread_num() * CHUNK * width;
        memset(dx, 0, count * width * sizeof(float));
        /* The tiles that were written last are still in the cache. */
        for (long tile = last - 1; tile >= first; tile--) differentiate(job, room, tile, start, count, dx);
        add_shares(count * width, room.dx, CHUNK * width, job->dx + start * width);
    }
}
