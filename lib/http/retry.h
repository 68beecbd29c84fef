/* Whether a failed request is tried again, and how soon. */
#ifndef LIB_HTTP_RETRY_H
#define LIB_HTTP_RETRY_H

#include "http.h"

#include <curl/curl.h>

bool retry_is_worthwhile(const http_request *request, const http_response *response, CURLcode code);

/* In milliseconds. It doubles with each failure, and comes on top of any that the server asks for.
 * The clock's low digits keep ranks from coming back in step. */
int64_t retry_pause(const http_response *response, int failures);

#endif
