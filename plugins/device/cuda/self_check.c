#include "self_check.h"

#include "notebook.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* What the notebook keeps. A wrong result is tried again by the next run: it may have come from one
 * bad card of a cluster, or from a lack of memory, and its replacement is slow. */
static const char passed[] = "right", crashed[] = "crashed";

struct self_checker {
    notebook *verdicts;
    ct_device_ops twin_ops;
    char **wrong; /* the names of the forms that this run has replaced */
    int wrong_count;
};

/* ---- The twin. cudaFree would wait for every stream, so its memory comes and goes in order. ----
 */

typedef struct twin_setup {
    ct_device_setup common;
    gpu *twin;
} twin_setup;

static ct_status open_twin(const ct_options *options, const ct_device_setup *setup,
                           ct_device_info *info, void **self) {
    (void)options;
    gpu *twin = *self = ((const twin_setup *)setup)->twin;
    info->description = twin->name;
    info->fp8 = gpu_has_fp8(twin);
    return CT_OK;
}

static void close_twin(void *self) { (void)self; }

static ct_status allocate_in_order(void *self, int64_t bytes, bool host, void **memory) {
    (void)host;
    return gpu_allocate_in_order(self, bytes, memory);
}

static void release_in_order(void *self, void *memory, bool host) {
    (void)host;
    cudaFreeAsync(memory, ((gpu *)self)->compute);
}

/* Checks run on the device's one thread, and never inside each other. */
static _Thread_local gpu *current_twin;

gpu *self_check_twin(void) { return current_twin; }

/* Returns the check's own status. `alive` says whether the card still works afterwards. */
static ct_status run_on_twin(gpu *twin, ct_device *opened, trial what, bool *alive) {
    current_twin = twin;
    rig r = {.device = opened, .dtype = what.dtype, .layout = RIG_STRIDED, .form = what.form};
    ct_status verdict = rig_run_on(r, what.check);
    if (twin->scratch)
        cudaFreeAsync(twin->scratch, twin->compute);
    *alive = cudaStreamSynchronize(twin->compute) == cudaSuccess;
    return verdict;
}

/* Leaves in `fault` what was wrong, for the caller to free, or NULL. A failure ends the run. */
static ct_status run_trial(const gpu *device, trial what, char **fault) {
    gpu twin = *device;
    twin.compute = NULL;
    twin.scratch = NULL;
    twin.scratch_bytes = 0;
    twin.profile = NULL;
    twin.checker = NULL;
    ct_plugin plugin = {sizeof plugin, CT_KIND_DEVICE, "cuda", .ops = &device->checker->twin_ops};
    twin_setup setup = {{sizeof setup.common}, &twin};
    ct_device *opened;
    CT_TRY(ct_device_open(&plugin, NULL, &setup.common, &opened));
    bool alive;
    ct_status verdict = run_on_twin(&twin, opened, what, &alive);
    *fault = verdict == CT_OK ? NULL : ct_format("%s", ct_error());
    ct_device_close(opened);
    if (verdict == CT_OK)
        notebook_add(device->checker->verdicts, what.name, passed);
    else if (verdict != CT_FAILED) /* out of memory, say */
        return ct_fail(verdict, "cannot check %s: %s", what.name, *fault);
    if (alive || !*fault || !what.replacement)
        return CT_OK;
    notebook_add(device->checker->verdicts, what.name, crashed);
    return ct_fail(CT_FAILED,
                   "%s crashed GPU %d in its self-check (%s); in the next run, %s runs instead",
                   what.name, device->index, *fault, what.replacement);
}

/* ---- Verdicts ---- */

static bool is_known_wrong(const self_checker *checker, const char *name) {
    for (int i = 0; i < checker->wrong_count; i++)
        if (strcmp(checker->wrong[i], name) == 0)
            return true;
    return false;
}

static ct_status reject(const gpu *device, trial what, const char *fault) {
    if (!what.replacement)
        return ct_fail(CT_FAILED,
                       "%s fails its self-check on GPU %d (%s), and nothing can replace it: %s "
                       "(device.self_check = false trains regardless)",
                       what.name, device->index, device->name, fault);
    CT_APPEND(device->checker->wrong, device->checker->wrong_count, ct_format("%s", what.name));
    ct_warn("%s fails its self-check on %s, so %s runs instead, more slowly: %s", what.name,
            device->name, what.replacement, fault);
    return CT_OK;
}

ct_status self_check(gpu *device, trial what, bool *right) {
    self_checker *checker = device->checker;
    const char *known = checker ? notebook_find(checker->verdicts, what.name) : passed;
    *right = known && strcmp(known, passed) == 0;
    if (*right || is_known_wrong(checker, what.name))
        return CT_OK;
    CT_SCOPED char *fault = NULL;
    if (known && strcmp(known, crashed) == 0)
        fault = ct_format("it crashed an earlier run (delete %s to try it again)",
                          notebook_path(checker->verdicts));
    else
        CT_TRY(run_trial(device, what, &fault));
    *right = !fault;
    return fault ? reject(device, what, fault) : CT_OK;
}

/* Of this plugin's file, which holds the kernels and the checks. */
static uint64_t build_digest(void) {
    Dl_info self;
    FILE *file = dladdr(passed, &self) ? fopen(self.dli_fname, "rbe") : NULL;
    if (!file)
        return 0;
    uint64_t digest = 0;
    char block[1 << 16];
    for (size_t count; (count = fread(block, 1, sizeof block, file));)
        digest = XXH3_64bits_withSeed(block, count, digest);
    fclose(file);
    return digest;
}

void self_check_open(gpu *device, const ct_device_ops *ops, const char *folder,
                     size_t cudnn_version) {
    self_checker *checker = device->checker = ct_allocate(1, sizeof *checker);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    CT_SCOPED char *name = ct_format("checks-v1-%s-sm%d-driver%d-cublas%zu-cudnn%zu-%016llx",
                                     device->name, device->capability, driver, cublasLtGetVersion(),
                                     cudnn_version, (unsigned long long)build_digest());
    checker->verdicts = notebook_open(folder, name);
    checker->twin_ops = *ops;
    checker->twin_ops.open = open_twin;
    checker->twin_ops.close = close_twin;
    checker->twin_ops.allocate = allocate_in_order;
    checker->twin_ops.release = release_in_order;
}

void self_check_close(self_checker *checker) {
    if (!checker)
        return;
    for (int i = 0; i < checker->wrong_count; i++)
        free(checker->wrong[i]);
    free(checker->wrong);
    notebook_close(checker->verdicts);
    free(checker);
}
