#include "retry.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    FIRST_PAUSE_MS = 200,
    LONGEST_PAUSE_MS = 20000,
    LONGEST_RATE_LIMIT_SECONDS = 300, /* the Hub counts requests in windows this long */
};

bool retry_is_worthwhile(const http_request *request, const http_response *response,
                         CURLcode code) {
    if (code != CURLE_OK)
        return code != CURLE_URL_MALFORMAT && code != CURLE_UNSUPPORTED_PROTOCOL &&
               code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE;
    long status = response->status;
    if (status == 429)
        return !request->hurried;
    if (status == 408 || status == 500 || (status >= 502 && status <= 504))
        return true;
    return request->is_transient && request->is_transient(response);
}

/* From a header such as RateLimit: "api";r=0;t=55, which may list several quotas. */
static int64_t seconds_to_reset(const http_response *response) {
    CT_SCOPED char *header = http_header(response, "RateLimit");
    int64_t longest = -1;
    for (char *quotas = header; quotas;) {
        int64_t remaining = 0, seconds = -1;
        for (char *fields = strsep(&quotas, ","); fields;) {
            const char *field = strsep(&fields, ";");
            field += strspn(field, " \t");
            if (strncmp(field, "r=", 2) == 0)
                remaining = strtoll(field + 2, NULL, 10);
            else if (strncmp(field, "t=", 2) == 0)
                seconds = ct_min(strtoll(field + 2, NULL, 10), INT32_MAX);
        }
        if (remaining == 0)
            longest = ct_max(longest, seconds);
    }
    return longest;
}

/* In seconds, or -1 if the server does not say. */
static int64_t asked_pause(const http_response *response) {
    int64_t reset = response->status == 429 ? seconds_to_reset(response) : -1;
    return ct_max(reset, http_header_count(response, "Retry-After"));
}

int64_t retry_pause(const http_response *response, int failures) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t ceiling = ct_min(LONGEST_PAUSE_MS, (int64_t)FIRST_PAUSE_MS << ct_min(failures, 20));
    int64_t own = ceiling / 2 + now.tv_nsec % (ceiling / 2);
    int64_t most = response->status == 429 ? LONGEST_RATE_LIMIT_SECONDS : LONGEST_PAUSE_MS / 1000;
    return 1000 * ct_max(0, ct_min(asked_pause(response), most)) + own;
}
