#include "lib/experts/waves.h"

typedef struct work {
    const experts_kernels *kernels;
    void *device;
    experts_wave wave;
    ct_matrix inputs, outputs; /* [wave, hidden] */
    ct_matrix activated;       /* [wave, width] */
} work;

/* Returns the next `bytes` of the scratch, which may be NULL. */
static void *take(char *scratch, int64_t *used, int64_t bytes) {
    char *taken = scratch ? scratch + *used : NULL;
    *used += ct_round_up(bytes, 256);
    return taken;
}

static ct_matrix take_rows(char *scratch, int64_t *used, ct_matrix kept, int64_t columns) {
    void *data = take(scratch, used, kept.rows * columns * ct_dtype_size(kept.dtype));
    return ct_matrix_of(data, kept.rows, columns, kept.dtype);
}

static int64_t lay_out(work *w, char *scratch) {
    const ct_experts_args *args = &w->wave.args;
    int64_t used = 0, index = sizeof(int32_t), choices = args->x.rows * args->count;
    w->wave.starts = take(scratch, &used, (args->held.count + 1) * index);
    w->wave.pairs = take(scratch, &used, choices * index);
    w->wave.places = take(scratch, &used, choices * index);
    w->inputs = take_rows(scratch, &used, args->kept, args->x.columns);
    w->outputs = take_rows(scratch, &used, args->kept, args->x.columns);
    w->activated = take_rows(scratch, &used, args->kept, args->kept.columns / 2);
    return used;
}

int64_t experts_scratch_bytes(const ct_experts_args *args) {
    return lay_out(&(work){.wave = {*args}}, NULL);
}

int64_t experts_planned_bytes(const ct_workload *w) {
    if (!CT_HAS(w, expert_width) || !w->experts)
        return 0;
    return experts_scratch_bytes(
        CT_ARGS(ct_experts_args, .x = ct_matrix_of(NULL, w->routed_rows, w->hidden, w->dtype),
                .count = w->experts_per_token, .held = {0, w->experts},
                .kept = ct_matrix_of(NULL, w->wave_rows, 2 * w->expert_width, w->dtype)));
}

static ct_status multiply(const work *w, grouped_form form, ct_matrix a, ct_matrix b,
                          ct_matrix out) {
    return out.data ? w->kernels->multiply(w->device, &w->wave, (grouped_gemm){form, a, b, out})
                    : CT_OK;
}

static ct_status forward_wave(const work *w) {
    const ct_experts_args *args = &w->wave.args;
    CT_TRY(w->kernels->gather(w->device, &w->wave, args->x, w->inputs));
    CT_TRY(multiply(w, GROUPED_FORWARD, w->inputs, args->gate_up, args->kept));
    if (!args->y.data)
        return CT_OK;
    CT_TRY(w->kernels->activate(w->device, &w->wave, w->activated));
    CT_TRY(multiply(w, GROUPED_FORWARD, w->activated, args->down, w->inputs));
    return w->kernels->scatter(w->device, &w->wave, w->inputs, args->y);
}

static ct_status backward_wave(const work *w) {
    const ct_experts_args *args = &w->wave.args;
    bool is_kept = w->wave.first == 0;
    CT_TRY(w->kernels->gather(w->device, &w->wave, args->d_y, w->outputs));
    CT_TRY(multiply(w, GROUPED_INPUT, w->outputs, args->down, w->activated));
    if (!is_kept || args->d_gate_up.data)
        CT_TRY(w->kernels->gather(w->device, &w->wave, args->x, w->inputs));
    if (!is_kept)
        CT_TRY(multiply(w, GROUPED_FORWARD, w->inputs, args->gate_up, args->kept));
    CT_TRY(w->kernels->activate(w->device, &w->wave, w->activated));
    CT_TRY(multiply(w, GROUPED_WEIGHT, w->outputs, w->activated, args->d_down));
    CT_TRY(multiply(w, GROUPED_WEIGHT, args->kept, w->inputs, args->d_gate_up));
    CT_TRY(multiply(w, GROUPED_INPUT, args->kept, args->gate_up, w->inputs));
    return w->kernels->scatter(w->device, &w->wave, w->inputs, args->d_x);
}

ct_status experts_run(const experts_kernels *kernels, void *device, const ct_experts_args *args,
                      bool backward, void *scratch) {
    work w = {kernels, device, {*args, backward}};
    lay_out(&w, scratch);
    int64_t pairs = args->x.rows * ct_min(args->count, args->held.count);
    CT_TRY(kernels->sort(device, &w.wave, &pairs));
    int64_t waves = backward || args->y.data ? ct_max(1, ct_divide_up(pairs, args->kept.rows)) : 1;
    for (int64_t i = 0; i < waves; i++) {
        w.wave.first = (backward ? i : waves - 1 - i) * args->kept.rows;
        CT_TRY(backward ? backward_wave(&w) : forward_wave(&w));
    }
    return CT_OK;
}
