#include "lib/ingest/input.h"

#define ZLIB_CONST
#include <iconv.h>
#include <utf8proc.h>
#include <zlib.h>
#include <zstd.h>

enum { BLOCK = 1 << 18, GZIP_WINDOW = 15 + 16, LARGEST_ZSTD_WINDOW = 31 };
enum { SURROGATE_PAIR_BYTES = 4 };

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

typedef struct utf16_decoder {
    iconv_t converter;
    bool big_endian;
} utf16_decoder;

/* Half a surrogate pair comes out as invalid UTF-8, which the reader repairs, or reports with its
 * line. */
static ct_status pass_broken_unit(input *self) {
    if (input_available(self->inner) < 2)
        return ct_fail(CT_INVALID, "%s is truncated: it ends within a UTF-16 unit", self->name);
    const utf16_decoder *state = self->state;
    const uint8_t *bytes = (const uint8_t *)input_bytes(self->inner);
    int32_t unit = state->big_endian ? bytes[0] << 8 | bytes[1] : bytes[1] << 8 | bytes[0];
    self->buffer.length += utf8proc_encode_char(unit, (uint8_t *)text_reserve(&self->buffer, 3));
    self->inner->start += 2;
    return CT_OK;
}

static ct_status produce_utf16(input *self) {
    const utf16_decoder *state = self->state;
    CT_TRY(input_need(self->inner, SURROGATE_PAIR_BYTES));
    size_t available = input_available(self->inner), unread = available, room = BLOCK;
    if (available == 0) {
        self->ended = true;
        return CT_OK;
    }
    char *from = (char *)input_bytes(self->inner), *to = text_reserve(&self->buffer, BLOCK);
    /* It stops before what it cannot convert. If that is at the very start, it is broken. */
    iconv(state->converter, &from, &unread, &to, &room);
    self->inner->start += (int64_t)(available - unread);
    self->buffer.length += BLOCK - (int64_t)room;
    return unread < available ? CT_OK : pass_broken_unit(self);
}

static void release_utf16(input *self) {
    utf16_decoder *state = self->state;
    iconv_close(state->converter);
    free(state);
}

ct_status input_add_utf16(input **self, bool big_endian) {
    iconv_t converter = iconv_open("UTF-8", big_endian ? "UTF-16BE" : "UTF-16LE");
    if ((intptr_t)converter == -1)
        return ct_fail_errno(CT_INVALID, "%s is UTF-16, which this host's iconv cannot convert",
                             (*self)->name);
    utf16_decoder *state = ct_allocate(1, sizeof *state);
    *state = (utf16_decoder){converter, big_endian};
    *self = input_wrap(*self, produce_utf16, release_utf16, state);
    return CT_OK;
}
