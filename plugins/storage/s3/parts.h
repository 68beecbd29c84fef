/* The sizes of a multipart upload's parts. */
#ifndef PLUGINS_STORAGE_S3_PARTS_H
#define PLUGINS_STORAGE_S3_PARTS_H

#include <ctrain/base.h>

/* S3's documented limits. */
#define S3_SMALLEST_PART ((int64_t)5 << 20)
#define S3_LARGEST_PART ((int64_t)5 << 30)
enum { S3_MOST_PARTS = 10000 };

enum { S3_EQUAL_PARTS = 9000 };

/* For a file of unknown size, whose parts must grow if 10,000 are to hold terabytes. Cloudflare R2
 * takes only equal parts, so for a server other than Amazon's they grow as late as they can. */
static inline int64_t s3_open_ended_part(int64_t first_bytes, int index, bool on_amazon) {
    int doublings = 0;
    if (on_amazon)
        doublings = index / 900;
    else if (index >= S3_EQUAL_PARTS)
        doublings = 1 + (index - S3_EQUAL_PARTS) / 100;
    return ct_min(first_bytes << doublings, S3_LARGEST_PART);
}

#endif
