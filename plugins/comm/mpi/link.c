#include "plugins/comm/mpi/link.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>

static const double YIELD_SECONDS = 200e-6, LONGEST_NAP_SECONDS = 1e-3;

ct_status link_check(int result, const char *what) {
    if (result == MPI_SUCCESS)
        return CT_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(result, text, &length);
    return ct_fail(CT_FAILED, "%s: %s", what, text);
}

ct_status link_post(host_group *group, int tag, bool sends, int32_t peer, const void *data,
                    int64_t bytes) {
    link_group *link = group->state;
    for (int64_t done = 0; done < bytes; done += LINK_PIECE_BYTES) {
        link_piece piece = {group->members[peer], (int)ct_min(LINK_PIECE_BYTES, bytes - done),
                            sends};
        char *start = (char *)data + done;
        MPI_Comm all = MPI_COMM_WORLD;
        CT_APPEND(link->pieces, link->piece_count, piece);
        CT_APPEND(link->requests, link->request_count, MPI_REQUEST_NULL);
        MPI_Request *request = &link->requests[link->request_count - 1];
        pthread_mutex_lock(&link->world->lock);
        int result = sends ? MPI_Isend(start, piece.bytes, MPI_BYTE, piece.peer, tag, all, request)
                           : MPI_Irecv(start, piece.bytes, MPI_BYTE, piece.peer, tag, all, request);
        pthread_mutex_unlock(&link->world->lock);
        CT_TRY(link_check(result, group->name));
    }
    return CT_OK;
}

/* MPI advances only while it is called, so a short wait polls eagerly. A long one naps for a small
 * share of the time that it has already taken. */
static void give_way(double waited) {
    double nap = waited / 16 < LONGEST_NAP_SECONDS ? waited / 16 : LONGEST_NAP_SECONDS;
    if (waited < YIELD_SECONDS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = (long)(nap * 1e9)}, NULL);
}

static ct_status test_piece(host_group *group, int index, const watch_wait *wait, bool *done) {
    link_group *link = group->state;
    const link_piece *piece = &link->pieces[index];
    MPI_Status status;
    int finished = 0, bytes = piece->bytes;
    pthread_mutex_lock(&link->world->lock);
    int result = MPI_Test(&link->requests[index], &finished, &status);
    if (result == MPI_SUCCESS && finished && !piece->sends)
        result = MPI_Get_count(&status, MPI_BYTE, &bytes);
    pthread_mutex_unlock(&link->world->lock);
    *done = finished;
    if (result == MPI_ERR_TRUNCATE || bytes != piece->bytes)
        return ct_fail(CT_FAILED, "%s on %s does not match the size of what rank %d sent",
                       wait->what, group->name, piece->peer);
    return link_check(result, group->name);
}

/* Testing one request advances them all. */
static ct_status await_piece(host_group *group, int index, watch_wait *wait) {
    const link_group *link = group->state;
    for (;;) {
        bool done;
        CT_TRY(test_piece(group, index, wait, &done));
        if (done)
            return CT_OK;
        CT_TRY(watch_idle(wait, link->pieces[index].peer));
        give_way(wait->waited);
    }
}

ct_status link_complete(host_group *group, watch_wait *wait) {
    link_group *link = group->state;
    for (int i = 0; i < link->request_count; i++) {
        CT_TRY(await_piece(group, i, wait));
        watch_progress(wait);
    }
    free(link->requests);
    free(link->pieces);
    *link = (link_group){link->world, link->tag, link->scratch};
    return CT_OK;
}

ct_status link_exchange(host_group *group, const ct_transfer *transfers, int32_t count,
                        watch_wait *wait) {
    const link_group *link = group->state;
    for (const ct_transfer *one = transfers; one < transfers + count; one++) {
        bool sends = one->kind == CT_SEND;
        CT_TRY(link_post(group, link->tag + 1, sends, one->peer, sends ? one->from : one->to,
                         one->count * ct_dtype_size(one->dtype)));
        if (one->kind != transfers->kind)
            wait->what = "send and receive";
    }
    return link_complete(group, wait);
}
