/* This kernel computes attention within packed sequences, one head of one sequence at a time.
 *
 * It takes BLOCK queries at once and holds their scores as [keys, queries], so that each lane of a vector is a query
 * and the softmax needs no sum across lanes. The backward pass computes the weights again, so none are stored.
 */
#include "vectors.h"

enum { BLOCK = 64 };

/* This says where a tensor of [tokens, heads, width] lies. The heads of a token are adjacent. */
typedef struct {
    float *data;
    long row;
} Packed;

typedef struct {
    long sequences, heads, key_width, value_width, causal;
    long bf16; /* With this, the tensors hold bf16 numbers. Each task then works on copies in fp32. */
    const int32_t *rows, *cols; /* the offsets of the queries' sequences and of the keys' */
    long level, seed;           /* A weight is dropped if its 16 random bits are below `level`. */
    float *scratch;
    long scratch_pitch;
    Packed q, k, v, out, dq, dk, dv; /* In the backward pass `out` is the output's gradient. */
} Job;

/* These are the queries of one block, and the keys that they see. */
typedef struct {
    long head, row, col, first, queries, lanes, keys;
} Block;

INLINE float *at(Packed x, long token, long head, long width) { return x.data + token * x.row + head * width; }

INLINE ivec lane_numbers(void) {
    ivec numbers;
    for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

/* This is MurmurHash3's finaliser. */
INLINE uvec mixed(uvec x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

/* Write the block's attention weights. If there is dropout, `kept` gets them too, as dropout leaves them. */
static void weigh(const Job *job, Block b, float *turned, float *weights, float *kept) {
    long width = job->key_width;
    transpose(b.queries, width, at(job->q, b.row, b.head, width), job->q.row, 1 / sqrtf(width), turned, b.lanes);
    const float *keys = at(job->k, b.col, b.head, width);
    product(b.keys, b.lanes, width, keys, job->k.row, 1, turned, b.lanes, NULL, 0, weights, b.lanes);
    for (long i = 0; i < b.lanes; i += LANES) {
        float *own = weights + i;
        ivec places = lane_numbers() + (int)(b.first + i);
        for (long j = b.first + i; job->causal && j < b.keys; j++)
            AT(own + j * b.lanes) = where(places < (int)j, filled(-INFINITY), AT(own + j * b.lanes));
        vec top = filled(-INFINITY), sum = filled(0);
        for (long j = 0; j < b.keys; j++) top = larger(top, AT(own + j * b.lanes));
        for (long j = 0; j < b.keys; j++) sum += AT(own + j * b.lanes) = exponential(AT(own + j * b.lanes) - top);
        vec inverse = 1 / sum;
        for (long j = 0; j < b.keys; j++) AT(own + j * b.lanes) *= inverse;
        if (!job->level) continue;
        uvec query = (uvec)(lane_numbers() + (int)(b.row + i)) * (uint32_t)job->heads + (uint32_t)b.head;
        uvec stream = mixed(mixed(query ^ (uint32_t)job->seed) + (uint32_t)(job->seed >> 32));
        float scale = 65536.0f / (65536 - job->level);
        for (long j = 0; j < b.keys; j++) {
            ivec keep = (ivec)(mixed(stream + (uint32_t)j * 0x9e3779b9u) >> 16) >= (int)job->level;
            AT(kept + i + j * b.lanes) = where(keep, scale * AT(own + j * b.lanes), filled(0));
        }
    }
}

static void forward(const Job *job, Block b, float *turned, float *weights, float *kept) {
    long width = job->value_width;
    weigh(job, b, turned, weights, kept);
    product(b.queries, width, b.keys, kept, 1, b.lanes, at(job->v, b.col, b.head, width), job->v.row, NULL, 0,
            at(job->out, b.row, b.head, width), job->out.row);
}

/* With `add`, the gradients of keys and values are added to those of the sequence's other blocks. */
static void backward(const Job *job, Block b, int add, float *turned, float *weights, float *kept, float *scores) {
    long dk_width = job->key_width, dv_width = job->value_width;
    const float *grad = at(job->out, b.row, b.head, dv_width);
    float *dk = at(job->dk, b.col, b.head, dk_width), *dv = at(job->dv, b.col, b.head, dv_width);
    weigh(job, b, turned, weights, kept);
    product(b.keys, dv_width, b.queries, kept, b.lanes, 1, grad, job->out.row, add ? dv : NULL, job->dv.row, dv,
            job->dv.row);
    transpose(b.queries, dv_width, grad, job->out.row, 1 / sqrtf(dk_width), turned, b.lanes);
    product(b.keys, b.lanes, dv_width, at(job->v, b.col, b.head, dv_width), job->v.row, 1, turned, b.lanes, NULL, 0,
            scores, b.lanes);
    for (long i = 0; i < b.lanes; i += LANES) {
        vec sum = filled(0);
        for (long j = i; j < b.keys * b.lanes; j += b.lanes) sum += AT(scores + j) *= AT(kept + j);
        for (long j = i; j < b.keys * b.lanes; j += b.lanes) AT(scores + j) -= AT(weights + j) * sum;
    }
    product(b.queries, dk_width, b.keys, scores, 1, b.lanes, at(job->k, b.col, b.head, dk_width), job->k.row, NULL, 0,
            at(job->dq, b.row, b.head, dk_width), job->dq.row);
    product(b.keys, dk_width, b.queries, scores, b.lanes, 1, at(job->q, b.row, b.head, dk_width), job->q.row,
            add ? dk : NULL, job->dk.row, dk, job->dk.row);
}

/* Copy one head of `count` tokens between a tensor in bf16 and `wide`, towards fp32 or `back`. */
static void convert(Packed narrow, Packed wide, long first, long count, long head, int back) {
    for (long token = first; token < first + count; token++)
        for (long i = 0; i < wide.row; i += LANES) {
            long place = token * narrow.row + head * wide.row + i;
            if (back)
                store(narrow.data, place, 1, AT(at(wide, token, head, wide.row) + i));
            else
                AT(at(wide, token, head, wide.row) + i) = load(narrow.data, place, 1);
        }
}

/* Point `own` at copies in `room` of one head of sequence `s`, and fill its inputs. With `back`, store its outputs. */
static void exchange(const Job *job, Job *own, long s, long head, float *room, int back) {
    const Packed *narrow[] = {&job->q, &job->k, &job->v, &job->out, &job->dq, &job->dk, &job->dv};
    Packed *wide[] = {&own->q, &own->k, &own->v, &own->out, &own->dq, &own->dk, &own->dv};
    const int of_queries[] = {1, 0, 0, 1, 1, 0, 0}, as_wide_as_keys[] = {1, 1, 0, 0, 1, 1, 0};
    for (int t = 0, inputs = job->dq.data ? 4 : 3; t < 7 && narrow[t]->data; t++) {
        const int32_t *offsets = of_queries[t] ? job->rows + s : job->cols + s;
        long width = as_wide_as_keys[t] ? job->key_width : job->value_width, count = offsets[1] - offsets[0];
        *wide[t] = (Packed){room - (offsets[0] + head) * width, width};
        room += count * width;
        if (back == (t >= inputs)) convert(*narrow[t], *wide[t], offsets[0], count, head, back);
    }
}

/* Run the forward pass, or the backward pass if the job has room for gradients.
 *
 * Each thread's scratch holds BLOCK times (the wider of the two widths, plus three times the most keys) floats. In bf16
 * it also holds one head of the longest sequence for each tensor.
 */
void attend(const Job *job, long threads) {
    long tasks = job->sequences * job->heads, chunk = tasks / (16 * threads) + 1;
    long widest = job->key_width > job->value_width ? job->key_width : job->value_width;
#pragma omp parallel for schedule(dynamic, chunk) num_threads(threads)
    for (long task = 0; task < tasks; task++) {
        long s = task / job->heads, queries = job->rows[s + 1] - job->rows[s], keys = job->cols[s + 1] - job->cols[s];
        float *turned = job->scratch + omp_get_thread_num() * job->scratch_pitch, *weights = turned + BLOCK * widest;
        float *scores = weights + BLOCK * keys, *kept = job->level ? scores + BLOCK * keys : weights;
        Job own = *job;
        if (job->bf16) exchange(job, &own, s, task % job->heads, scores + 2 * BLOCK * keys, 0);
        /* The last block comes first, since under a causal mask only it sees all the keys. */
        for (long last = (queries - 1) / BLOCK * BLOCK, first = last; first >= 0; first -= BLOCK) {
            long count = MIN(BLOCK, queries - first);
            Block b = {task % job->heads, job->rows[s] + first, job->cols[s], first, count, round_up(count, LANES),
                       job->causal ? first + count : keys};
            if (job->dq.data)
                backward(&own, b, first != last, turned, weights, kept, scores);
            else
                forward(&own, b, turned, weights, kept);
        }
        if (job->bf16) exchange(job, &own, s, task % job->heads, scores + 2 * BLOCK * keys, 1);
    }
}
