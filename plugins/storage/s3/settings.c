/* Where the server is: from the INI, the AWS variables and the AWS files, in that order. */
#include "s3.h"

#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

const ct_option s3_options[] = {
    {"endpoint", CT_OPTION_TEXT, NULL,
     "The address of a server other than Amazon's; else AWS_ENDPOINT_URL or the profile's."},
    {"region", CT_OPTION_TEXT, NULL,
     "The bucket's region; else AWS_REGION, the profile's, or us-east-1."},
    {"profile", CT_OPTION_TEXT, NULL,
     "The profile in ~/.aws to take credentials from, ahead of AWS_ACCESS_KEY_ID."},
    {"addressing", CT_OPTION_CHOICE, "auto",
     "Whether the bucket goes in the path or in the host's name; auto is virtual on Amazon only.",
     .choices = "auto|path|virtual"},
    {"part_size", CT_OPTION_BYTES, "16MiB",
     "The size of one request; it grows for a file that would need over 10,000 parts.",
     S3_SMALLEST_PART, S3_LARGEST_PART},
    {"checksums", CT_OPTION_BOOL, "false",
     "Send a CRC32 with each upload, as a bucket with Object Lock retention demands."},
    {"connections", CT_OPTION_INT, "8",
     "Requests at once for each file; each upload buffers a part.", 1, S3_MOST_CONNECTIONS},
    {"retries", CT_OPTION_INT, "8", "How often in a row a failed request is tried again.", 0, 100},
    {"timeout", CT_OPTION_SECONDS, "60", "How long a connection may stay silent.", 1, 86400},
    {0},
};

static char *setting(const char *option, const char *variable, const char *other_variable,
                     const char *profile, const char *key) {
    const char *value = option && *option ? option : text_from_environment(variable);
    if (!value && other_variable)
        value = text_from_environment(other_variable);
    return value ? text_copy(value) : s3_profile_value(profile, key);
}

static ct_status find_endpoint(s3_client *client, const ct_options *options) {
    const char *given = ct_option_text(options, "endpoint");
    if (!given || !*given)
        given = text_from_environment("AWS_ENDPOINT_URL_S3");
    if (!given)
        given = text_from_environment("AWS_ENDPOINT_URL");
    CT_SCOPED char *endpoint = text_copy(given);
    if (!endpoint)
        CT_TRY(s3_profile_endpoint(client->profile, &endpoint));
    return endpoint ? http_endpoint(endpoint, "the S3 endpoint", &client->endpoint) : CT_OK;
}

ct_status s3_configure(s3_client *client, const ct_options *options) {
    const char *profile = client->profile = text_copy(ct_option_text(options, "profile"));
    CT_TRY(find_endpoint(client, options));
    CT_SCOPED char *region = setting(ct_option_text(options, "region"), "AWS_REGION",
                                     "AWS_DEFAULT_REGION", profile, "region");
    client->region = text_copy(region ? region : "us-east-1");
    CT_SCOPED char *encoded = http_encode(client->region, "");
    if (strcmp(encoded, client->region) != 0 || strchr(encoded, '.'))
        return ct_fail(CT_INVALID, "the S3 region is \"%s\", but must look like us-east-1", region);
    client->virtual_hosts = ct_option_is(options, "addressing", "virtual") ||
                            (ct_option_is(options, "addressing", "auto") && !client->endpoint);
    client->part_bytes = ct_option_int(options, "part_size");
    client->connections = (int)ct_option_int(options, "connections");
    client->retries = (int)ct_option_int(options, "retries");
    client->checksums = ct_option_bool(options, "checksums");
    client->timeout = ct_option_real(options, "timeout");
    CT_SCOPED char *certificates = setting(NULL, "AWS_CA_BUNDLE", NULL, profile, "ca_bundle");
    return http_client_create(client->timeout, certificates, &client->http);
}
