/* shm, with a record: each rank appends the collectives that it queues to the file
 * collectives/GROUP/RANK, where GROUP is the count of splits so far and the color. */
#include <ctrain/comm.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct group {
    void *inner;
    FILE *record;
} group;

typedef struct recorder {
    const ct_comm_ops *ops;
    ct_options *options;
    void *inner;
    int32_t rank, splits, group_count;
    group **groups;
} recorder;

static ct_status add_group(recorder *r, int32_t color, void *inner, void **added) {
    CT_SCOPED char *folder = ct_format("collectives/%d-%d", r->splits, color);
    CT_SCOPED char *path = ct_format("%s/%d", folder, r->rank);
    mkdir("collectives", 0777);
    mkdir(folder, 0777);
    FILE *record = fopen(path, "w");
    if (!record)
        return ct_fail_errno(CT_FAILED, "%s", path);
    group *g = *added = ct_allocate(1, sizeof *g);
    *g = (group){inner, record};
    CT_APPEND(r->groups, r->group_count, g);
    return CT_OK;
}

static ct_status open_recorder(const ct_options *options, const ct_comm_setup *setup, void **self,
                               void **world) {
    (void)options;
    const ct_plugin *shm;
    void *inner;
    CT_TRY(ct_plugin_load(CT_KIND_COMM, "shm", &shm));
    recorder *r = *self = ct_allocate(1, sizeof *r);
    *r = (recorder){shm->ops, .rank = setup->rank};
    CT_TRY(ct_options_create(shm->options, NULL, &r->options));
    CT_TRY(r->ops->open(r->options, setup, &r->inner, &inner));
    return add_group(r, 0, inner, world);
}

static void close_recorder(void *self) {
    recorder *r = self;
    r->ops->close(r->inner);
    for (int i = 0; i < r->group_count; i++) {
        fclose(r->groups[i]->record);
        free(r->groups[i]);
    }
    ct_options_destroy(r->options);
    free(r->groups);
    free(r);
}

static ct_status split(void *self, int32_t color, const char *name, void **added) {
    recorder *r = self;
    void *inner = *added = NULL;
    r->splits++;
    CT_TRY(r->ops->split(r->inner, color, name, &inner));
    return inner ? add_group(r, color, inner, added) : CT_OK;
}

static ct_status transfer(void *self, void *handle, ct_stream *stream, const ct_transfer *transfers,
                          int32_t count) {
    const recorder *r = self;
    const group *g = handle;
    for (const ct_transfer *t = transfers; t < transfers + count; t++)
        if (t->kind != CT_SEND && t->kind != CT_RECEIVE)
            fprintf(g->record, "kind %d, %lld of %s, reduction %d, peer %d\n", t->kind,
                    (long long)t->count, ct_dtype_name(t->dtype), t->reduction, t->peer);
    return r->ops->transfer(r->inner, g->inner, stream, transfers, count);
}

static void abort_recorder(void *self) {
    const recorder *r = self;
    r->ops->abort(r->inner);
}

static const ct_comm_ops ops = {.size = sizeof ops,
                                .open = open_recorder,
                                .close = close_recorder,
                                .split = split,
                                .transfer = transfer,
                                .abort = abort_recorder};

CT_PLUGIN(.kind = CT_KIND_COMM, .name = "recorder", .version = PACKAGE_VERSION,
          .summary = "shm with a record of its collectives, for tests", .ops = &ops)
