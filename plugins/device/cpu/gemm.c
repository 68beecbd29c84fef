/* GEMMs. The output is cut into a tile for each thread, and OpenBLAS multiplies each on one thread:
 * that works the same with any build of OpenBLAS, and needs no barrier inside a product.
 * Thin products, such as an adapter's, use attention's loop instead. */
#include "cpu.h"

#include "lib/common/dtypes.h"

#include <cblas.h>
#include <limits.h>
#include <string.h>

enum { FLOPS_FOR_AN_ELEMENT = 64 }; /* as long as an element-wise kernel takes for one */

typedef struct gemm_job {
    const ct_gemm_args *args;
    int64_t depth;
    int64_t tile_rows, tile_columns, tiles_across, tiles;
    cpu_body body;
} gemm_job;

const char *cpu_gemm_setup(void) {
    openblas_set_num_threads(1);
    return openblas_get_corename();
}

static ct_box tile_at(const gemm_job *job, int64_t index) {
    int64_t row = index / job->tiles_across * job->tile_rows;
    int64_t column = index % job->tiles_across * job->tile_columns;
    return (ct_box){{row, ct_min(job->tile_rows, job->args->out.rows - row)},
                    {column, ct_min(job->tile_columns, job->args->out.columns - column)}};
}

/* The stored form of these rows and columns of an operand. */
static ct_matrix part_of(ct_matrix stored, bool transposed, ct_range rows, ct_range columns) {
    ct_range down = transposed ? columns : rows, across = transposed ? rows : columns;
    return ct_matrix_columns(ct_matrix_rows(stored, down.first, down.count), across.first,
                             across.count);
}

static blasint leading(ct_matrix matrix) { return (blasint)ct_max(matrix.stride, matrix.columns); }

static void multiply(const ct_gemm_args *args, ct_matrix a, ct_matrix b, float scale, bool add,
                     ct_matrix out) {
    cblas_sgemm(CblasRowMajor, args->transpose_a ? CblasTrans : CblasNoTrans,
                args->transpose_b ? CblasTrans : CblasNoTrans, (blasint)out.rows,
                (blasint)out.columns, (blasint)(args->transpose_a ? a.rows : a.columns), scale,
                a.data, leading(a), b.data, leading(b), add ? 1 : 0, out.data, leading(out));
}

/* OpenBLAS copies both operands, and with so few columns A's copy takes as long as the sums. */
static bool is_thin(const ct_gemm_args *args) {
    return args->out.columns <= BLOCK && args->out.columns % WIDEST_LANES == 0;
}

/* Reads A where it lies, and B from a panel in scratch. The rows are a multiple of TILE_ROWS. */
static void multiply_thin(const cpu_worker *worker, const gemm_job *job, ct_box tile, bool add) {
    const ct_gemm_args *args = job->args;
    float *panel = worker->scratch, *turned = panel + (int64_t)PANEL * BLOCK;
    ct_matrix out = part_of(args->out, false, tile.rows, tile.columns);
    for (int64_t first = 0; first < job->depth; first += PANEL) {
        ct_range depth = {first, ct_min(PANEL, job->depth - first)};
        ct_matrix a = part_of(args->a, args->transpose_a, tile.rows, depth);
        worker->simd->load_tile(panel, part_of(args->b, args->transpose_b, depth, tile.columns),
                                args->scale);
        if (args->transpose_b)
            worker->simd->transpose(turned, panel, out.columns,
                                    ct_round_up(depth.count, WIDEST_LANES));
        worker->simd->multiply(&(tile_product){.out = out.data,
                                               .a = a.data,
                                               .b = args->transpose_b ? turned : panel,
                                               .rows = out.rows,
                                               .columns = out.columns,
                                               .depth = depth.count,
                                               .out_stride = out.stride,
                                               .a_row_step = args->transpose_a ? 1 : a.stride,
                                               .a_depth_step = args->transpose_a ? a.stride : 1,
                                               .b_stride = args->transpose_b ? BLOCK : out.columns,
                                               .add = add || first > 0});
    }
}

/* F32 throughout: the product adds to what the addend and bias have left in `out`. */
static void direct_tile(cpu_worker *worker, const void *argument, int64_t index) {
    const gemm_job *job = argument;
    const ct_gemm_args *args = job->args;
    ct_box tile = tile_at(job, index);
    int64_t column = tile.columns.first, count = tile.columns.count;
    for (int64_t row = tile.rows.first; row < tile.rows.first + tile.rows.count; row++) {
        span out = span_at(args->out, row, column), addend = span_at(args->addend, row, column);
        if (args->bias.data)
            worker->simd->combine(out, span_at(args->bias, 0, column), args->scale, addend, count);
        else if (addend.data && addend.data != out.data)
            memcpy(out.data, addend.data, (size_t)count * sizeof(float));
    }
    bool add = args->bias.data || args->addend.data;
    int64_t thin_rows = is_thin(args) ? tile.rows.count / TILE_ROWS * TILE_ROWS : 0;
    if (thin_rows)
        multiply_thin(worker, job, (ct_box){{tile.rows.first, thin_rows}, tile.columns}, add);
    ct_range depth = {0, job->depth};
    ct_range rest = {tile.rows.first + thin_rows, tile.rows.count - thin_rows};
    if (rest.count)
        multiply(args, part_of(args->a, args->transpose_a, rest, depth),
                 part_of(args->b, args->transpose_b, depth, tile.columns), args->scale, add,
                 part_of(args->out, false, rest, tile.columns));
}

static ct_matrix widen(const simd_ops *simd, ct_matrix panel, float *to) {
    for (int64_t row = 0; row < panel.rows; row++) {
        float *line = to + row * panel.columns;
        if (is_fp8(panel.dtype))
            cpu_decode_fp8(line, ct_matrix_rows(panel, row, 1).data, panel.dtype, panel.columns);
        else
            simd->combine(span_floats(line), span_at(panel, row, 0), 1, NO_SPAN, panel.columns);
    }
    return ct_matrix_of(to, panel.rows, panel.columns, CT_F32);
}

/* Any types: panels are widened into scratch, summed in fp32, and rounded once. */
static void converted_tile(cpu_worker *worker, const void *argument, int64_t index) {
    const gemm_job *job = argument;
    const ct_gemm_args *args = job->args;
    const simd_ops *simd = worker->simd;
    ct_box tile = tile_at(job, index);
    int64_t column = tile.columns.first, count = tile.columns.count, area = (int64_t)PANEL * PANEL;
    float *a = worker->scratch, *b = a + area;
    ct_matrix sums = ct_matrix_of(b + area, tile.rows.count, count, CT_F32);
    float scale = 1;
    if (is_fp8(args->a.dtype))
        scale = (args->a_scale ? *args->a_scale : 1) * (args->b_scale ? *args->b_scale : 1);
    memset(sums.data, 0, (size_t)ct_box_count(tile) * sizeof(float));
    for (int64_t first = 0; first < job->depth; first += PANEL) {
        ct_range depth = {first, ct_min(PANEL, job->depth - first)};
        multiply(args, widen(simd, part_of(args->a, args->transpose_a, tile.rows, depth), a),
                 widen(simd, part_of(args->b, args->transpose_b, depth, tile.columns), b), scale,
                 true, sums);
    }
    for (int64_t r = 0; r < tile.rows.count; r++) {
        span sum = span_at(sums, r, 0);
        if (args->bias.data)
            simd->combine(sum, span_at(args->bias, 0, column), 1, sum, count);
        simd->combine(span_at(args->out, tile.rows.first + r, column), sum, args->scale,
                      span_at(args->addend, tile.rows.first + r, column), count);
    }
}

static bool blas_can_use(ct_matrix matrix) {
    return matrix.dtype == CT_F32 && matrix.rows <= INT_MAX && matrix.columns <= INT_MAX &&
           matrix.stride <= INT_MAX;
}

/* Each thread packs its tile's rows of A and columns of B, so the squarest tiles waste least. */
static void cut_for_threads(gemm_job *job, int64_t threads) {
    int64_t least = INT64_MAX;
    for (int64_t down = threads; down >= 1; down--) {
        if (threads % down)
            continue;
        int64_t rows = ct_round_up(ct_divide_up(job->args->out.rows, down), WIDEST_LANES);
        int64_t columns =
            ct_round_up(ct_divide_up(job->args->out.columns, threads / down), WIDEST_LANES);
        if (rows + columns < least) {
            least = rows + columns;
            job->tile_rows = rows;
            job->tile_columns = columns;
        }
    }
}

static int64_t depth_of(const ct_gemm_args *args) {
    return args->transpose_a ? args->a.rows : args->a.columns;
}

static int64_t work_of(const ct_gemm_args *args) {
    int64_t rows = args->out.rows, columns = args->out.columns, depth = depth_of(args);
    int64_t operands = (rows + columns) * depth; /* most of the work, in a thin product */
    return rows * columns * (1 + 2 * depth / FLOPS_FOR_AN_ELEMENT) + operands;
}

/* `out` is not empty. */
static gemm_job job_for(const ct_gemm_args *args, int64_t threads) {
    gemm_job job = {args, depth_of(args), args->out.rows, args->out.columns};
    cut_for_threads(&job, threads);
    bool direct =
        job.depth > 0 && blas_can_use(args->a) && blas_can_use(args->b) && blas_can_use(args->out);
    if (!direct) {
        job.tile_rows = ct_divide_up(job.tile_rows, ct_divide_up(job.tile_rows, PANEL));
        job.tile_columns = ct_divide_up(job.tile_columns, ct_divide_up(job.tile_columns, PANEL));
    }
    job.body = direct ? direct_tile : converted_tile;
    job.tiles_across = ct_divide_up(args->out.columns, job.tile_columns);
    job.tiles = ct_divide_up(args->out.rows, job.tile_rows) * job.tiles_across;
    return job;
}

ct_status cpu_gemm(void *self, void *stream, const ct_gemm_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    if (args->out.rows == 0 || args->out.columns == 0)
        return CT_OK;
    gemm_job job = job_for(args, cpu_threads_for(self, work_of(args)));
    cpu_for(self, job.tiles, work_of(args), job.body, &job);
    return CT_OK;
}

static void tile_of_many(cpu_worker *worker, const void *jobs, int64_t index) {
    const gemm_job *job = jobs;
    for (; index >= job->tiles; job++)
        index -= job->tiles;
    job->body(worker, job, index);
}

/* A GEMM is cut only as far as it takes to keep each part under half a thread's share. */
void cpu_gemm_many(const cpu_device *device, const ct_gemm_args *each, int64_t count) {
    CT_SCOPED gemm_job *jobs = ct_allocate(count, sizeof *jobs);
    int64_t work = 0, tiles = 0;
    for (int64_t i = 0; i < count; i++)
        work += work_of(&each[i]);
    int64_t threads = cpu_threads_for(device, work);
    for (int64_t i = 0; i < count; i++) {
        if (each[i].out.rows == 0 || each[i].out.columns == 0)
            continue;
        int64_t parts = ct_min(threads, ct_divide_up(2 * threads * work_of(&each[i]), work));
        jobs[i] = job_for(&each[i], parts);
        tiles += jobs[i].tiles;
    }
    cpu_for(device, tiles, work, tile_of_many, jobs);
}
