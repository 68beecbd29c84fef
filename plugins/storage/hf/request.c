/* Talking to the Hub. */
#include "hf.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_REDIRECTS = 10 };

bool hub_is_commit(const char *text) {
    return text && strlen(text) == 40 && strspn(text, "0123456789abcdef") == 40;
}

/* The same scheme, host and port. */
static bool is_on_endpoint(const hub_client *hub, const char *url) {
    const char *host = strstr(hub->endpoint, "://") + 3;
    size_t origin = host - hub->endpoint + strcspn(host, "/");
    return strncmp(url, hub->endpoint, origin) == 0 && url[origin] == '/';
}

static const char *advise_on_token(const hub_client *hub) {
    if (!hub->authorization)
        return "set HF_TOKEN if it is private";
    if (hub->token_is_stored)
        return "that your token is valid and may read it (one from `hf auth login` may have "
               "expired; set HF_TOKEN to an access token)";
    return "that your token is valid and may read it";
}

/* The server's own words are left out: a proxy may quote the request's headers in them. */
static ct_status explain(const hub_client *hub, const http_response *response) {
    CT_SCOPED char *code = http_header(response, "X-Error-Code");
    if (code && strcmp(code, "GatedRepo") == 0)
        return ct_fail(CT_INVALID, "the repository is gated: accept its terms at %s, and %s%s",
                       hub->endpoint, hub->authorization ? "check " : "",
                       hub->authorization ? advise_on_token(hub) : "set HF_TOKEN");
    if (code && strcmp(code, "RevisionNotFound") == 0)
        return ct_fail(CT_INVALID, "the repository has no such revision");
    long status = response->status;
    if (status == 401 || status == 403 || (code && strcmp(code, "RepoNotFound") == 0))
        return ct_fail(CT_INVALID,
                       "%s has no such repository, or refuses access (HTTP %ld): check the name, "
                       "and %s",
                       hub->endpoint, status, advise_on_token(hub));
    if (status == 404)
        return ct_fail(CT_NOT_FOUND, "not found at %s", hub->endpoint);
    if (status == 429)
        return ct_fail(CT_FAILED,
                       "%s answers HTTP 429, its rate limit; %sdownload the files first and set "
                       "HF_HUB_OFFLINE=1",
                       hub->endpoint, hub->authorization ? "" : "set HF_TOKEN, or ");
    return ct_fail(CT_FAILED, "%s answers HTTP %ld", hub->endpoint, status);
}

/* The token never went to this host, so neither it nor the repository's name is at fault. */
static ct_status explain_other_host(const hub_client *hub, const char *url,
                                    const http_response *response) {
    CT_SCOPED char *origin = http_origin(url);
    CT_SCOPED char *cause =
        response->status ? ct_format("HTTP %ld", response->status) : ct_format("%s", ct_error());
    return ct_fail(response->status == 404 ? CT_NOT_FOUND : CT_FAILED,
                   "downloading from %s, to which %s redirects: %s; a firewall or a proxy must "
                   "allow that host too",
                   origin, hub->endpoint, cause);
}

static ct_status explain_hop(const hub_client *hub, const char *url,
                             const http_response *response) {
    CT_SCOPED char *code = http_header(response, "X-Error-Code");
    if (!is_on_endpoint(hub, url) && !code) /* with a code it is a Hub, behind a mirror */
        return explain_other_host(hub, url, response);
    if (response->status == 0)
        return ct_fail_in(CT_FAILED, "downloading from %s", hub->endpoint);
    return explain(hub, response);
}

/* A large file's first answer describes it, and points to where its bytes are. */
static bool describes_linked_file(const http_request *request, const http_response *response) {
    return strcmp(request->method, "HEAD") == 0 && response->location &&
           http_header_count(response, "X-Linked-Size") >= 0;
}

ct_status hub_send(const hub_client *hub, http_request request, http_response *response) {
    CT_SCOPED char *url = ct_format("%s", request.url);
    for (int hop = 0; hop <= MOST_REDIRECTS; hop++) {
        const char *headers[] = {"Accept-Encoding: identity",
                                 is_on_endpoint(hub, url) ? hub->authorization : NULL, NULL};
        request.url = url;
        request.headers = headers;
        if (http_send(hub->http, &request, response) != CT_OK)
            return response->status ? CT_FAILED /* in `receive` */
                                    : explain_hop(hub, url, response);
        if (http_succeeded(response) || describes_linked_file(&request, response))
            return CT_OK;
        if (!response->location)
            return explain_hop(hub, url, response);
        free(url);
        url = ct_format("%s", response->location);
    }
    return ct_fail(CT_FAILED, "%s redirects more than %d times", hub->endpoint, MOST_REDIRECTS);
}

char *hub_file_url(const hub_client *hub, const hub_repository *repository, const char *path) {
    CT_SCOPED char *encoded = http_encode(path, "/");
    CT_SCOPED char *version =
        http_encode(repository->commit ? repository->commit : repository->revision, "");
    return ct_format("%s/%s%s/resolve/%s/%s", hub->endpoint,
                     repository->is_dataset ? "datasets/" : "", repository->name, version, encoded);
}

/* The tag becomes a file's name, so it may hold nothing but letters, digits and dashes. */
static bool read_etag(const http_response *response, hub_metadata *metadata) {
    CT_SCOPED char *linked = http_header(response, "X-Linked-Etag");
    CT_SCOPED char *plain = http_header(response, "ETag");
    const char *tag = linked ? linked : plain;
    if (!tag)
        return false;
    tag += strncmp(tag, "W/", 2) == 0 ? 2 : 0;
    tag += *tag == '"';
    int end = 0;
    return sscanf(tag, "%128[0-9A-Za-z-]%n", metadata->etag, &end) == 1 &&
           (tag[end] == '"' || !tag[end]);
}

ct_status hub_describe(const hub_client *hub, const hub_repository *repository, const char *path,
                       hub_metadata *metadata) {
    CT_SCOPED char *url = hub_file_url(hub, repository, path);
    HTTP_SCOPED http_response response = {0};
    CT_TRY(hub_send(hub, (http_request){"HEAD", url, .retries = hub->retries}, &response));
    CT_SCOPED char *named = http_header(&response, "X-Repo-Commit");
    const char *commit = repository->commit ? repository->commit : named;
    metadata->bytes =
        http_header_count(&response, response.location ? "X-Linked-Size" : "Content-Length");
    if (!hub_is_commit(commit) || metadata->bytes < 0 || !read_etag(&response, metadata))
        return ct_fail(CT_FAILED,
                       "%s does not give the file's commit, size and tag as a Hub does; check "
                       "HF_ENDPOINT",
                       hub->endpoint);
    memcpy(metadata->commit, commit, sizeof metadata->commit);
    return CT_OK;
}
