#include "lib/ingest/input.h"

#define ZLIB_CONST
#include <utf8proc.h>
#include <zlib.h>
#include <zstd.h>

enum { BLOCK = 1 << 18, GZIP_WINDOW = 15 + 16, LARGEST_ZSTD_WINDOW = 31 };

/* A compressed file may hold several members, one after another. */
typedef struct decompressor {
    z_stream gzip;
    ZSTD_DCtx *zstd;
    bool inside; /* a member */
} decompressor;

static ct_status damaged(const input *self, const char *cause) {
    return ct_fail(CT_INVALID, "%s is damaged (%s); copy it again", self->name, cause);
}

/* Counts what one call of a decompressor did. */
static ct_status advance(input *self, int64_t consumed, int64_t produced, bool member_ended) {
    decompressor *state = self->state;
    self->inner->start += consumed;
    self->buffer.length += produced;
    if (consumed > 0 || produced > 0)
        state->inside = !member_ended;
    else if (state->inside)
        return ct_fail(CT_INVALID, "%s is truncated; copy it again", self->name);
    else
        self->ended = true;
    return CT_OK;
}

static ct_status produce_gzip(input *self) {
    z_stream *stream = &((decompressor *)self->state)->gzip;
    CT_TRY(input_need(self->inner, 1));
    uInt available = (uInt)input_available(self->inner);
    stream->next_in = (const Bytef *)input_bytes(self->inner);
    stream->avail_in = available;
    stream->next_out = (Bytef *)text_reserve(&self->buffer, BLOCK);
    stream->avail_out = BLOCK;
    int result = inflate(stream, Z_NO_FLUSH);
    if (result == Z_STREAM_END)
        inflateReset(stream);
    else if (result != Z_OK && result != Z_BUF_ERROR)
        return damaged(self, stream->msg ? stream->msg : zError(result));
    return advance(self, available - stream->avail_in, BLOCK - stream->avail_out,
                   result == Z_STREAM_END);
}

static ct_status produce_zstd(input *self) {
    CT_TRY(input_need(self->inner, 1));
    ZSTD_inBuffer from = {input_bytes(self->inner), input_available(self->inner), 0};
    ZSTD_outBuffer to = {text_reserve(&self->buffer, BLOCK), BLOCK, 0};
    size_t result = ZSTD_decompressStream(((decompressor *)self->state)->zstd, &to, &from);
    if (ZSTD_isError(result))
        return damaged(self, ZSTD_getErrorName(result));
    return advance(self, (int64_t)from.pos, (int64_t)to.pos, result == 0);
}

static void release_decompressor(input *self) {
    decompressor *state = self->state;
    if (state->zstd)
        ZSTD_freeDCtx(state->zstd);
    else
        inflateEnd(&state->gzip);
    free(state);
}

input *input_gzip(input *inner) {
    decompressor *state = ct_allocate(1, sizeof *state);
    inflateInit2(&state->gzip, GZIP_WINDOW);
    return input_wrap(inner, produce_gzip, release_decompressor, state);
}

input *input_zstd(input *inner) {
    decompressor *state = ct_allocate(1, sizeof *state);
    state->zstd = ZSTD_createDCtx();
    /* Large corpora are often packed with zstd --long=31. */
    ZSTD_DCtx_setParameter(state->zstd, ZSTD_d_windowLogMax, LARGEST_ZSTD_WINDOW);
    return input_wrap(inner, produce_zstd, release_decompressor, state);
}

static int32_t unit_at(const uint8_t *bytes, bool big_endian) {
    return bytes[!big_endian] << 8 | bytes[big_endian];
}

/* Half a surrogate pair comes out as invalid UTF-8, which the reader reports with its line. */
static ct_status produce_utf16(input *self, bool big_endian) {
    CT_TRY(input_need(self->inner, 4));
    const uint8_t *from = (const uint8_t *)input_bytes(self->inner);
    int64_t available = input_available(self->inner), done = 0;
    if (available == 1)
        return ct_fail(CT_INVALID, "%s is truncated: it ends within a UTF-16 unit", self->name);
    uint8_t *start = (uint8_t *)text_reserve(&self->buffer, 2 * available), *to = start;
    while (available - done >= (self->inner->ended ? 2 : 4)) {
        int32_t point = unit_at(from + done, big_endian);
        int32_t next = available - done >= 4 ? unit_at(from + done + 2, big_endian) : 0;
        bool paired = (point & 0xFC00) == 0xD800 && (next & 0xFC00) == 0xDC00;
        if (paired)
            point = 0x10000 + ((point & 0x3FF) << 10 | (next & 0x3FF));
        to += utf8proc_encode_char(point, to);
        done += paired ? 4 : 2;
    }
    self->inner->start += done;
    self->buffer.length += to - start;
    self->ended = available == 0;
    return CT_OK;
}

static ct_status produce_utf16_big(input *self) { return produce_utf16(self, true); }
static ct_status produce_utf16_little(input *self) { return produce_utf16(self, false); }

input *input_utf16(input *inner, bool big_endian) {
    return input_wrap(inner, big_endian ? produce_utf16_big : produce_utf16_little, NULL, NULL);
}
