/* Pieces of the ranks' live state, into host memory. */
#ifndef CORE_STATE_COLLECT_H
#define CORE_STATE_COLLECT_H

#include "core/state/table.h"

/* Whether this rank owns all of a piece of the entry. */
bool ct_entry_owns(const ct_state_entry *entry, const ct_piece *piece);
/* Reads such a piece. */
ct_status ct_entry_read(const ct_state_entry *entry, ct_stream *stream, const ct_piece *piece,
                        void *to);
/* The same for the saved entries, by the piece's name and state. */
ct_piece_reader ct_state_reader(const ct_state_table *state);

typedef struct ct_state_request {
    const ct_state_entry *entry;
    ct_piece piece;
    void *to;
} ct_state_request;

/* Collective. Each rank gets the pieces that it asks for, whoever holds them. */
ct_status ct_state_collect(const ct_state_table *state, ct_comm *comm,
                           const ct_state_request *requests, int64_t count);

#endif
