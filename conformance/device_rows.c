/* The kernels that work row by row: sums, the embedding, RoPE and SwiGLU. */
#include "conformance/device_rig.h"

#include <math.h>
#include <string.h>

static const struct {
    int64_t rows, columns;
} shapes[] = {{1, 1}, {3, 7}, {37, 129}, {16, 64}, {0, 8}, {4, 0}, {2, 20001}, {640, 512}};

static bool next_shape(rig *r, int shape, int form) {
    return rig_next(r, "[%lld, %lld], form %d", (long long)shapes[shape].rows,
                    (long long)shapes[shape].columns, form);
}

static tensor *shaped(rig *r, int shape, ct_dtype dtype, double spread) {
    return rig_tensor(r, shapes[shape].rows, shapes[shape].columns, dtype, spread);
}

static ct_dtype other(ct_dtype dtype) { return dtype == CT_F32 ? CT_BF16 : CT_F32; }

/* Forms: a copy, a cast, scaled in place, added into x, added into the addend, three types. */
static void try_combine(rig *r, int shape, int form) {
    tensor *x = shaped(r, shape, r->dtype, 2), *out = x, *addend = NULL;
    if (form >= 3)
        addend = shaped(r, shape, form == 3 ? r->dtype : other(r->dtype), 2);
    if (form < 2 || form == 5)
        out = shaped(r, shape, form == 1 ? other(r->dtype) : r->dtype, NAN);
    if (form == 4)
        out = addend;
    float scale = form < 2 || form == 3 ? 1 : -0.3F;
    RIG_KERNEL(r, combine, ct_combine_args, .x = x->matrix, .addend = matrix_or_none(addend),
               .out = out->matrix, .scale = scale);
    double *expected = rig_doubles(r, count_of(x));
    for (int64_t i = 0; i < count_of(x); i++)
        expected[i] = scale * x->values[i] + (addend ? addend->values[i] : 0);
    rig_expect(r, "out", out, expected, form < 2 ? 0 : TIGHT);
}

/* Every BF16 pattern, or as many F32 ones: subnormals, negative zero and NaNs among them. */
static void try_bit_copy(rig *r) {
    enum { PATTERNS = 1 << 16, BYTES = 2 * PATTERNS };
    CT_SCOPED uint16_t *sent = ct_allocate(PATTERNS, sizeof *sent);
    CT_SCOPED uint16_t *found = ct_allocate(PATTERNS, sizeof *found);
    for (int i = 0; i < PATTERNS; i++)
        sent[i] = (uint16_t)(i + 1);
    int64_t count = BYTES / ct_dtype_size(r->dtype);
    tensor *x = rig_vector(r, count, r->dtype, 0), *out = rig_vector(r, count, r->dtype, 0);
    RIG_DO(r, ct_copy(r->stream, x->matrix.data, sent, BYTES));
    RIG_KERNEL(r, combine, ct_combine_args, .x = x->matrix, .out = out->matrix, .scale = 1);
    RIG_DO(r, ct_copy(r->stream, found, out->matrix.data, BYTES));
    rig_keep(r, ct_stream_finish(r->stream));
    RIG_REQUIRE(r, memcmp(sent, found, BYTES) == 0, "a plain copy changed some bits");
}

static void try_special_casts(rig *r) {
    static const double given[] = {1 + 0x1p-8, 1 + 0x3p-8, -INFINITY, NAN};
    tensor *x = rig_vector(r, 4, CT_F32, 0), *out = rig_vector(r, 4, CT_BF16, 0);
    memcpy(x->values, given, sizeof given);
    rig_upload(r, x);
    RIG_KERNEL(r, combine, ct_combine_args, .x = x->matrix, .out = out->matrix, .scale = 1);
    const double *found = rig_read(r, out);
    RIG_REQUIRE(r, found[0] == 1 && found[1] == 1 + 0x1p-6, "ties must round to even");
    RIG_REQUIRE(r, found[2] == -INFINITY && isnan(found[3]), "a cast lost an infinity or a NaN");
}

void check_combine(rig *r) {
    for (int shape = 0; shape < CT_COUNT(shapes); shape++)
        for (int form = 0; form < 6 && next_shape(r, shape, form); form++)
            try_combine(r, shape, form);
    if (rig_next(r, "all bit patterns"))
        try_bit_copy(r);
    if (rig_next(r, "special values"))
        try_special_casts(r);
}

void check_column_sum(rig *r) {
    for (int shape = 0; shape < CT_COUNT(shapes); shape++)
        for (int form = 0; form < 2 && next_shape(r, shape, form); form++) {
            int64_t columns = shapes[shape].columns;
            tensor *x = shaped(r, shape, r->dtype, 1);
            tensor *gradient = rig_vector(r, columns, form ? CT_BF16 : CT_F32, 1);
            RIG_KERNEL(r, column_sum, ct_column_sum_args, .x = x->matrix,
                       .gradient = gradient->matrix, .scale = 0.5F);
            for (int64_t i = 0; i < count_of(x); i++)
                gradient->values[i % columns] += 0.5 * x->values[i];
            rig_expect(r, "gradient", gradient, gradient->values, SUMMED);
        }
}

/* Tokens repeat, fall on both sides of the table, and are sometimes negative. Form 1 holds a later
 * part of the vocabulary, freezes a token, and has a BF16 gradient. */
static void try_embed(rig *r, int shape, int form) {
    enum { ENTRIES = 11 };
    int64_t rows = shapes[shape].rows, width = shapes[shape].columns, first = form ? 3 : 0;
    tensor *table = rig_tensor(r, ENTRIES, width, r->dtype, 1);
    tensor *gradient = rig_tensor(r, ENTRIES, width, form ? CT_BF16 : CT_F32, 1);
    tensor *x = shaped(r, shape, r->dtype, NAN), *d_x = shaped(r, shape, r->dtype, 1);
    tensor *tokens = rig_vector(r, rows, CT_I32, 0);
    ct_embed_args args = {sizeof args, table->matrix, x->matrix,      tokens->matrix.data,
                          first,       form ? 5 : -1, form ? 1.5F : 1};
    double *expected = rig_doubles(r, rows * width);
    for (int64_t row = 0; row < rows; row++) {
        int64_t token = row ? rig_below(r, first + ENTRIES + 3) - 1 : 4, entry = token - first;
        tokens->values[row] = (double)token;
        for (int64_t i = 0; entry >= 0 && entry < ENTRIES && i < width; i++) {
            expected[row * width + i] = args.scale * table->values[entry * width + i];
            if (token != args.frozen_token)
                gradient->values[entry * width + i] += args.scale * d_x->values[row * width + i];
        }
    }
    rig_upload(r, tokens);
    RIG_DO(r, ct_embed(r->stream, &args));
    rig_expect(r, "x", x, expected, 0);
    args.table = gradient->matrix;
    args.x = d_x->matrix;
    RIG_DO(r, ct_embed_backward(r->stream, &args));
    rig_expect(r, "the table's gradient", gradient, gradient->values, SUMMED);
}

void check_embed(rig *r) {
    for (int shape = 0; shape < CT_COUNT(shapes); shape++)
        for (int form = 0; form < 2 && next_shape(r, shape, form); form++)
            try_embed(r, shape, form);
}

/* Every third row of the table, with two rows to spare; then those back in their places, with zeros
 * between. The second call names rows that the first has only just written. */
static void try_gather(rig *r, int64_t rows, int64_t width) {
    int64_t picked = rows / 3, padded = picked ? picked + 2 : 0;
    tensor *all = rig_tensor(r, rows, width, r->dtype, 100);
    tensor *few = rig_tensor(r, padded, width, r->dtype, NAN);
    tensor *back = rig_tensor(r, rows, width, r->dtype, NAN);
    tensor *sources = rig_vector(r, padded, CT_I32, 0), *places = rig_vector(r, rows, CT_I32, 0);
    double *gathered = rig_doubles(r, padded * width), *scattered = rig_doubles(r, rows * width);
    for (int64_t i = 0; i < padded; i++)
        sources->values[i] = -1;
    for (int64_t row = 0; row < rows; row++)
        places->values[row] = row % 2 ? -1 : -100;
    for (int64_t i = 0, row = 2; i < picked; i++, row += 3) {
        sources->values[i] = (double)row;
        places->values[row] = (double)i;
        memcpy(gathered + i * width, all->values + row * width, (size_t)width * sizeof(double));
        memcpy(scattered + row * width, all->values + row * width, (size_t)width * sizeof(double));
    }
    rig_upload(r, sources);
    rig_upload(r, places);
    RIG_KERNEL(r, embed, ct_embed_args, .table = all->matrix, .x = few->matrix,
               .tokens = sources->matrix.data, .frozen_token = -1, .scale = 1);
    RIG_KERNEL(r, embed, ct_embed_args, .table = few->matrix, .x = back->matrix,
               .tokens = places->matrix.data, .frozen_token = -1, .scale = 1);
    rig_expect(r, "the gathered rows", few, gathered, 0);
    rig_expect(r, "the rows put back", back, scattered, 0);
}

/* With fewer than three rows, none is picked: the first output and the second table are empty. */
void check_gather(rig *r) {
    for (int shape = 0; shape < CT_COUNT(shapes) && next_shape(r, shape, 0); shape++)
        try_gather(r, shapes[shape].rows, shapes[shape].columns);
}

/* The first `size` of each head of `whole` are rotated. */
static void try_rope(rig *r, int64_t rows, int64_t heads, int64_t size, int64_t whole,
                     bool inverse) {
    enum { POSITIONS = 50 };
    tensor *x = rig_tensor(r, rows, heads * whole, r->dtype, 2);
    tensor *table = rig_tensor(r, POSITIONS, size, CT_F32, 1);
    tensor *positions = rig_vector(r, rows, CT_I32, 0);
    double *expected = rig_doubles(r, count_of(x));
    for (int64_t i = 0; i < count_of(x); i++)
        expected[i] = x->values[i];
    for (int64_t row = 0, half = size / 2; row < rows; row++) {
        int64_t position = rig_below(r, POSITIONS);
        positions->values[row] = (double)position;
        for (int64_t pair = 0; pair < heads * half; pair++) {
            int64_t i = pair % half, at = (row * heads + pair / half) * whole + i;
            double cosine = table->values[position * size + i];
            double sine = table->values[position * size + half + i] * (inverse ? -1 : 1);
            expected[at] = x->values[at] * cosine - x->values[at + half] * sine;
            expected[at + half] = x->values[at + half] * cosine + x->values[at] * sine;
        }
    }
    rig_upload(r, positions);
    ct_rope_args args = {sizeof args, x->matrix, table->matrix, positions->matrix.data, inverse};
    if (size == whole)
        RIG_DO(r, ct_rope(r->stream, &args));
    else
        RIG_KERNEL(r, partial_rope, ct_partial_rope_args, .rope = &args, .head_size = whole);
    rig_expect(r, "x", x, expected, TIGHT);
}

void check_rope(rig *r) {
    static const int cases[][3] = {{1, 1, 2}, {9, 3, 6}, {17, 5, 8},    {33, 2, 16},  {7, 3, 80},
                                   {0, 2, 8}, {3, 0, 8}, {512, 10, 64}, {64, 4, 128}, {5, 1, 256}};
    for (int i = 0; i < 2 * CT_COUNT(cases); i++) {
        const int *c = cases[i / 2];
        if (rig_next(r, "%d rows of %d heads of %d, inverse %d", c[0], c[1], c[2], i % 2))
            try_rope(r, c[0], c[1], c[2], c[2], i % 2);
    }
}

void check_partial_rope(rig *r) {
    static const int cases[][4] = {{1, 1, 2, 4},  {9, 3, 6, 10},    {17, 5, 12, 16},
                                   {0, 2, 4, 8},  {33, 4, 96, 128}, {70, 3, 64, 256},
                                   {5, 2, 16, 18}};
    for (int i = 0; i < 2 * CT_COUNT(cases); i++) {
        const int *c = cases[i / 2];
        if (rig_next(r, "%d rows of %d heads, %d of %d, inverse %d", c[0], c[1], c[2], c[3], i % 2))
            try_rope(r, c[0], c[1], c[2], c[3], i % 2);
    }
}

static double silu(double x) { return x / (1 + exp(-x)); }

/* Form 1 asks for the largest magnitude, and has gates so far out that e^x overflows. */
static void try_swiglu(rig *r, int shape, int form) {
    const double nudge = 1e-5;
    int64_t rows = shapes[shape].rows, width = shapes[shape].columns;
    tensor *gate_up = rig_tensor(r, rows, 2 * width, r->dtype, form ? 120 : 4);
    tensor *out = shaped(r, shape, r->dtype, NAN), *d_out = shaped(r, shape, r->dtype, 1);
    tensor *largest = rig_vector(r, 1, CT_F32, 1e9);
    double *expected = rig_doubles(r, rows * width), *gradient = rig_doubles(r, 2 * rows * width);
    for (int64_t i = 0; i < rows * width; i++) {
        int64_t at = i / width * 2 * width + i % width;
        double gate = gate_up->values[at], up = gate_up->values[at + width];
        double slope = (silu(gate + nudge) - silu(gate - nudge)) / (2 * nudge);
        expected[i] = silu(gate) * up;
        gradient[at] = d_out->values[i] * up * slope;
        gradient[at + width] = d_out->values[i] * silu(gate);
    }
    ct_swiglu_args args = {sizeof args, gate_up->matrix, out->matrix,
                           form ? largest->matrix.data : NULL};
    RIG_DO(r, ct_swiglu(r->stream, &args));
    rig_expect(r, "out", out, expected, SUMMED);
    if (form)
        rig_expect_largest(r, largest, out);
    args.out = d_out->matrix;
    RIG_DO(r, ct_swiglu_backward(r->stream, &args));
    rig_expect(r, "gate_up's gradient", gate_up, gradient, SUMMED);
    if (form)
        rig_expect_largest(r, largest, gate_up);
}

void check_swiglu(rig *r) {
    for (int shape = 0; shape < CT_COUNT(shapes); shape++)
        for (int form = 0; form < 2 && next_shape(r, shape, form); form++)
            try_swiglu(r, shape, form);
}
