/* s3://BUCKET/KEY: the plugin and its vtable. */
#include "s3.h"

#include <stdlib.h>

static void s3_close(void *self) {
    s3_client *client = self;
    http_client_destroy(client->http);
    s3_credentials_release(&client->credentials);
    pthread_mutex_destroy(&client->lock);
    free(client->profile);
    free(client->endpoint);
    free(client->region);
    free(client);
}

static ct_status s3_open(const ct_options *options, void **self) {
    s3_client *client = ct_allocate(1, sizeof *client);
    pthread_mutex_init(&client->lock, NULL);
    ct_status status = s3_configure(client, options);
    if (status == CT_OK)
        *self = client;
    else
        s3_close(client);
    return status;
}

static const ct_storage_ops ops = {
    .size = sizeof ops,
    .open = s3_open,
    .close = s3_close,
    .open_reader = s3_open_reader,
    .read = s3_read,
    .close_reader = s3_close_reader,
    .list = s3_list,
    .create = s3_create,
    .append = s3_append,
    .commit = s3_commit,
    .discard = s3_discard,
    .remove = s3_remove,
};

CT_PLUGIN(.kind = CT_KIND_STORAGE, .name = "s3", .version = PACKAGE_VERSION,
          .summary = "Amazon S3 and compatible servers: s3://bucket/prefix", .options = s3_options,
          .ops = &ops)
