#include "core/stored/pieces.h"

const char *ct_state_name(ct_state state) {
    static const char *const names[] = {"weight", "exp_avg", "exp_avg_sq"};
    return (unsigned)state < CT_COUNT(names) ? names[state] : "unknown";
}

ct_piece ct_piece_of(const ct_parameter *p, ct_state state, ct_dtype dtype, ct_range range) {
    return (ct_piece){.name = p->name,
                      .state = state,
                      .dtype = dtype,
                      .dimensions = p->dimensions,
                      .rows = p->rows,
                      .columns = p->columns,
                      .box = p->box,
                      .range = range};
}

ct_piece ct_subpiece(const ct_piece *piece, int64_t first, int64_t count) {
    ct_piece some = *piece;
    some.range = (ct_range){piece->range.first + first, ct_min(count, piece->range.count - first)};
    return some;
}

int ct_piece_boxes(const ct_piece *piece, ct_box boxes[CT_MOST_BOXES]) {
    int64_t width = piece->box.columns.count, at = piece->range.first, left = piece->range.count;
    int count = 0;
    while (left > 0) {
        int64_t column = at % width, columns = ct_min(left, width - column);
        int64_t rows = columns == width ? left / width : 1;
        boxes[count++] = (ct_box){{piece->box.rows.first + at / width, rows},
                                  {piece->box.columns.first + column, columns}};
        at += rows * columns;
        left -= rows * columns;
    }
    return count;
}

int ct_piece_overlaps(const ct_piece *a, const ct_piece *b, ct_box overlaps[CT_MOST_OVERLAPS]) {
    ct_box first[CT_MOST_BOXES], second[CT_MOST_BOXES];
    if (!ct_range_overlap(a->box.rows, b->box.rows).count)
        return 0;
    int firsts = ct_piece_boxes(a, first), seconds = ct_piece_boxes(b, second), count = 0;
    for (int i = 0; i < firsts; i++)
        for (int j = 0; j < seconds; j++) {
            ct_box both = {ct_range_overlap(first[i].rows, second[j].rows),
                           ct_range_overlap(first[i].columns, second[j].columns)};
            if (ct_box_count(both))
                overlaps[count++] = both;
        }
    return count;
}

/* Where a tensor's element lies among a piece's. */
static int64_t offset_of(const ct_piece *piece, int64_t row, int64_t column) {
    return (row - piece->box.rows.first) * piece->box.columns.count + column -
           piece->box.columns.first - piece->range.first;
}

/* Reads several rows at once, with what lies between them: a read for each would cost more. */
static ct_status copy_box(const ct_piece *want, void *to, const ct_piece *have, ct_box box,
                          ct_element_reader read, void *context) {
    int64_t columns = box.columns.count, stride = have->box.columns.count;
    if (want->dtype == have->dtype && columns == stride && columns == want->box.columns.count)
        return read(
            context,
            (ct_range){offset_of(have, box.rows.first, box.columns.first), ct_box_count(box)},
            ct_element(to, want->dtype, offset_of(want, box.rows.first, box.columns.first)));

    int64_t at_once = ct_min(box.rows.count, ct_max(1, CT_BUFFER_ELEMENTS / 8 / stride));
    CT_SCOPED char *buffer =
        ct_allocate((at_once - 1) * stride + columns, ct_dtype_size(have->dtype));
    for (int64_t done = 0; done < box.rows.count; done += at_once) {
        int64_t row = box.rows.first + done, rows = ct_min(at_once, box.rows.count - done);
        ct_range span = {offset_of(have, row, box.columns.first), (rows - 1) * stride + columns};
        CT_TRY(read(context, span, buffer));
        for (int64_t r = 0; r < rows; r++)
            ct_convert(ct_element(to, want->dtype, offset_of(want, row + r, box.columns.first)),
                       want->dtype, ct_element(buffer, have->dtype, r * stride), have->dtype,
                       columns);
    }
    return CT_OK;
}

ct_status ct_piece_copy(const ct_piece *want, void *to, const ct_piece *have,
                        ct_element_reader read, void *context) {
    ct_box overlaps[CT_MOST_OVERLAPS];
    int count = ct_piece_overlaps(want, have, overlaps);
    for (int i = 0; i < count; i++)
        CT_TRY(copy_box(want, to, have, overlaps[i], read, context));
    return CT_OK;
}
