/* hf:// against a mock Hub, whose large file is served by a second host as the real one's are. */
#include "tests/support/listing.h"
#include "tests/support/mock_server.h"
#include "tests/support/notes.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define TOKEN "hf_made_up_token"
#define CACHED "home/hub/models--owner--name"
#define WEIGHTS_URL "hf://owner/name/model.safetensors"

static const char WEIGHTS[] = "0123456789abcdefghijklmnopqrstuvwxyz";
static char hub_address[64], store_address[64];
static _Atomic enum { WORKING, WITHOUT_API, DOWN, GATED, UNSAFE_TAG, SLOW, HUGE_FILE } mood;
static _Atomic int64_t store_drops_after = INT64_MAX;
static atomic_bool store_ignores_ranges;

static atomic_int store_refusals, api_refusals; /* still to come */
static const char *_Atomic limit_header;

/* Stands in for the C library's, in the plugin too. */
static enum { LOCKS_WORK, LOCKS_ARE_ABSENT, LOCKS_EXCLUDE_NOBODY } locks;

int flock(int descriptor, int operation);
int flock(int descriptor, int operation) {
    if (locks == LOCKS_WORK)
        return (int)syscall(SYS_flock, descriptor, operation);
    errno = ENOSYS;
    return locks == LOCKS_ARE_ABSENT ? -1 : 0;
}

static void store(const mock_request *request) {
    if (store_refusals > 0 && !strstr(request->head, "bytes=0-")) {
        store_refusals--;
        mock_answer(request, 403, "", "");
    } else if (store_ignores_ranges) {
        mock_answer(request, 200, "", WEIGHTS);
    } else {
        mock_serve(request, "", WEIGHTS, sizeof WEIGHTS - 1, store_drops_after);
    }
}

static void serve_api(const mock_request *request) {
    CT_SCOPED char *link = ct_format("Link: <%s/page-2>; rel=\"next\"\r\n", hub_address);
    if (mood == WITHOUT_API)
        mock_answer(request, 404, "", "");
    else if (strstr(request->line, "/revision/main") || strstr(request->line, "/refs%2Fpr%2F1"))
        mock_answer(request, 200, "", "{\"sha\": \"" COMMIT "\"}");
    else if (strstr(request->line, "/tree/" COMMIT))
        mock_answer(request, 200, link,
                    "[{\"type\": \"file\", \"path\": \"config.json\", \"size\": 2},"
                    " {\"type\": \"directory\", \"path\": \"deep\", \"size\": 0},"
                    " {\"type\": \"file\", \"path\": \"deep/a b\", \"size\": 2},"
                    " {\"type\": \"file\", \"path\": \"deep/c\", \"size\": 2},"
                    " {\"type\": \"file\", \"path\": \"../outside\", \"size\": 2}]");
    else
        mock_answer(request, 404, "X-Error-Code: RevisionNotFound\r\n", "");
}

static void serve_file(const mock_request *request) {
    CT_SCOPED char *linked = ct_format("X-Repo-Commit: " COMMIT "\r\nX-Linked-Etag: \"b10b\"\r\n"
                                       "X-Linked-Size: %s\r\nLocation: %s/blob?signed\r\n",
                                       mood == HUGE_FILE ? "60000000000" : "36", store_address);
    if (mood == GATED)
        mock_answer(request, 403, "X-Error-Code: GatedRepo\r\n", request->head);
    else if (mood == UNSAFE_TAG)
        mock_serve(request, "ETag: \"a/../../b\"\r\n", "{}", 2, 2);
    else if (strstr(request->line, "/model.safetensors") && !strstr(request->line, ".index"))
        mock_answer(request, 302, linked, "");
    else if (strstr(request->line, "/config.json") || strstr(request->line, "/deep/a%20b"))
        mock_answer(request, 307, "Location: /small\r\n", "");
    else
        mock_answer(request, 404, "X-Error-Code: EntryNotFound\r\n", "");
}

static void hub(const mock_request *request) {
    if (mood == DOWN)
        return;
    if (mood == SLOW)
        while (!strstr(notes, "does not answer"))
            poll(NULL, 0, 10);
    if (mock_is(request, "GET /api/") && api_refusals-- > 0)
        mock_answer(request, 429, limit_header, "");
    else if (strstr(request->line, " /small"))
        mock_serve(request, "X-Repo-Commit: " COMMIT "\r\nETag: W/\"c0f1\"\r\n", "{}", 2, 2);
    else if (mock_is(request, "GET /page-2"))
        mock_answer(request, 200, "",
                    "[{\"type\": \"file\", \"path\": \"model.safetensors\", \"size\": 36}]");
    else if (!strstr(request->line, "/owner/name/"))
        mock_answer(request, 401, "", "");
    else if (mock_is(request, "GET /api/"))
        serve_api(request);
    else
        serve_file(request);
}

static void use_hub(void) {
    static const char *const variables[] = {
        "HF_TOKEN",       "HF_TOKEN_PATH",        "HUGGING_FACE_HUB_TOKEN", "HF_HUB_CACHE",
        "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGINGFACE_HUB_CACHE",  "CTRAIN_LAUNCH_ID"};
    for (int i = 0; i < CT_COUNT(variables); i++)
        unsetenv(variables[i]);
    setenv("HF_ENDPOINT", hub_address, 1);
    setenv("HF_HOME", "home", 1);
    setenv("no_proxy", "127.0.0.1", 1);
}

static void start_hub(void) {
    stpncpy(store_address, mock_start(store), sizeof store_address - 1);
    stpncpy(hub_address, mock_start(hub), sizeof hub_address - 1);
    use_hub();
    collect_notes();
}

static void fill_cache(void) {
    assert_ok(ct_storage_write(CACHED "/refs/main", COMMIT, 40));
    assert_ok(ct_storage_write(CACHED "/snapshots/" COMMIT "/config.json", "[]", 2));
}

START_TEST(conforms) {
    test_conformance(&conformance_storage[0], CT_KIND_STORAGE, "hf", NULL, "hf://owner/name");
}
END_TEST

START_TEST(listing_downloads_nothing) {
    ck_assert_str_eq(listing_of("hf://owner/name"), "config.json:2 deep:-1 model.safetensors:36 ");
    ck_assert_str_eq(listing_of("hf://owner/name@refs%2Fpr%2F1/deep/"), "a b:2 c:2 ");
    assert_fails(try_opening("hf://owner/name/deep"), CT_NOT_FOUND, "no such file");
    ck_assert_int_eq(mock_count("/resolve/"), 0);
}
END_TEST

START_TEST(files_land_in_the_usual_layout) {
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_int_eq(mock_count("GET /blob"), 1);
    ck_assert_str_eq(text_of("hf://owner/name/deep/a b"), "{}");
    ck_assert_str_eq(test_read(CACHED "/refs/main"), COMMIT);
    ck_assert_str_eq(
        test_shell("cd " CACHED "/snapshots/" COMMIT " && readlink model.safetensors deep/*").out,
        "../../blobs/b10b\n../../../blobs/c0f1\n");
}
END_TEST

START_TEST(a_data_set_has_its_own_routes) {
    ck_assert_str_eq(text_of("hf://datasets/owner/name/config.json"), "{}");
    ck_assert_int_eq(mock_count("/api/datasets/owner/name/"), 2);
    ck_assert_int_eq(mock_count("GET /datasets/owner/name/resolve/"), 1);
    ck_assert_str_eq(test_read("home/hub/datasets--owner--name/blobs/c0f1"), "{}");
}
END_TEST

START_TEST(the_token_goes_to_the_hub_alone) {
    if (_i == 0)
        setenv("HF_TOKEN", TOKEN, 1);
    else
        assert_ok(ct_storage_write("home/token", TOKEN "\r\n", strlen(TOKEN) + 2));
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_int_eq(mock_count(store_address + strlen("http://")), 1);
    ck_assert_int_eq(mock_count("Authorization: Bearer " TOKEN "\r\n"), mock_count(" HTTP/") - 1);
    mood = GATED;
    assert_fails(try_opening("hf://owner/name/config.json"), CT_INVALID, "gated");
    ck_assert_ptr_null(strstr(ct_error(), TOKEN));
}
END_TEST

START_TEST(a_token_cannot_add_a_header) {
    setenv("HF_TOKEN", TOKEN "\nOther: header", 1);
    assert_fails(try_opening(WEIGHTS_URL), CT_INVALID, "HF_TOKEN holds something other");
    ck_assert_ptr_null(strstr(ct_error(), TOKEN));
}
END_TEST

START_TEST(a_dropped_download_goes_on) {
    store_drops_after = 15;
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_int_eq(mock_count("bytes=15-35"), 1);
    ck_assert_int_eq(mock_count("GET /blob"), 3);
}
END_TEST

START_TEST(an_earlier_attempt_is_resumed) {
    store_ignores_ranges = _i;
    assert_ok(ct_storage_write(CACHED "/blobs/b10b.incomplete", WEIGHTS, 10));
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_int_eq(mock_count("bytes=0-"), 0);
}
END_TEST

START_TEST(a_truncated_blob_is_fetched_again) {
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_int_eq(truncate(CACHED "/blobs/b10b", 5), 0);
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
}
END_TEST

/* The readers are forked before the servers' threads exist, or they could inherit a held lock. */
static void read_side_by_side(void) {
    enum { READERS = 4 };
    int addresses[2];
    ck_assert_int_eq(pipe(addresses), 0);
    for (int i = 0; i < READERS; i++)
        if (fork() == 0) {
            char *text;
            close(addresses[1]);
            if (read(addresses[0], hub_address, sizeof hub_address) != sizeof hub_address)
                _exit(1);
            use_hub();
            setenv("CTRAIN_LAUNCH_ID", "launch", 1);
            _exit(ct_storage_read(WEIGHTS_URL, &text, NULL) != CT_OK || strcmp(text, WEIGHTS) != 0);
        }
    store_drops_after = 20; /* its pause before the retry lets the others catch up */
    start_hub();
    for (int i = 0; i < READERS; i++)
        ck_assert_int_eq(write(addresses[1], hub_address, sizeof hub_address), sizeof hub_address);
    for (int i = 0, status; i < READERS; i++)
        ck_assert(wait(&status) > 0 && status == 0);
}

START_TEST(one_process_asks_and_one_downloads) {
    read_side_by_side();
    ck_assert_int_eq(mock_count("GET /blob"), 2);
    ck_assert_int_eq(mock_count("/revision/"), 1);
    ck_assert_int_eq(mock_count("/tree/"), 1);
}
END_TEST

START_TEST(processes_download_without_working_locks) {
    locks = _i ? LOCKS_ARE_ABSENT : LOCKS_EXCLUDE_NOBODY;
    read_side_by_side();
    ck_assert_str_eq(test_shell("ls " CACHED "/blobs").out, "b10b\n");
}
END_TEST

START_TEST(the_cache_serves_without_the_hub) {
    fill_cache();
    mood = DOWN;
    setenv("HF_HUB_OFFLINE", _i ? "1" : "0", 1);
    ck_assert_str_eq(listing_of("hf://owner/name"), "config.json:2 ");
    ck_assert_str_eq(text_of("hf://owner/name/config.json"), "[]");
    ck_assert_str_eq(text_of("hf://owner/name@" COMMIT "/config.json"), "[]");
    assert_fails(try_opening(WEIGHTS_URL), CT_NOT_FOUND, "not in the cache");
    if (_i) {
        assert_fails(try_listing("hf://owner/other"), CT_INVALID, "HF_HUB_OFFLINE");
        ck_assert_int_eq(mock_count(" HTTP/"), 0);
    }
}
END_TEST

START_TEST(a_mirror_without_the_api_is_probed) {
    mood = WITHOUT_API;
    ck_assert_str_eq(listing_of("hf://owner/name"), "config.json:2 model.safetensors:36 ");
    ck_assert_str_eq(text_of("hf://owner/name/deep/a b"), "{}");
    assert_fails(try_opening("hf://owner/name/missing"), CT_NOT_FOUND, "hf://owner/name/missing");
}
END_TEST

START_TEST(mistakes_are_named) {
    assert_fails(try_listing("hf://gpt2"), CT_INVALID, "hf://OWNER/NAME");
    assert_fails(try_listing("hf://owner/name?x"), CT_INVALID, "hf://OWNER/NAME");
    assert_fails(try_listing("hf://owner/name@..%2Fx"), CT_INVALID, "\"..\"");
    assert_fails(try_opening("hf://owner/name/../x"), CT_INVALID, "\"..\"");
    assert_fails(try_listing("hf://owner/nmae"), CT_INVALID, "set HF_TOKEN if it is private");
    assert_fails(try_listing("hf://owner/name@v9"), CT_INVALID, "no such revision");
    assert_fails(ct_storage_write(WEIGHTS_URL, "", 0), CT_INVALID, "read-only");
    mood = UNSAFE_TAG;
    assert_fails(try_opening(WEIGHTS_URL), CT_FAILED, "check HF_ENDPOINT");
}
END_TEST

static const char *const limits[] = {
    "RateLimit: \"api\";r=0;t=1\r\n",
    "ratelimit: \"pages\"; r=7; t=200, \"api\"; r=0; t=1\r\n",
    "Retry-After: 1\r\n",
};

START_TEST(a_rate_limit_is_waited_out) {
    setenv("CTRAIN_QUIET_WAIT", "0.9", 1);
    limit_header = limits[_i];
    api_refusals = 1;
    assert_ok(try_listing("hf://owner/name"));
    assert_contains(notes, test_format("waiting for %s (", hub_address));
    if (!strstr(notes, "does not answer")) /* as on a busy machine */
        assert_contains(notes, "(HTTP 429, its rate limit; trying again in 1 s)");
}
END_TEST

#define LISTING \
    "{\"files\": {\"config.json\": {\"size\": 2}, \"model.safetensors\": {\"size\": 36}}}"

static void keep_listing(void) {
    assert_ok(ct_storage_write(CACHED "/listings/" COMMIT ".json", LISTING, strlen(LISTING)));
}

START_TEST(a_rate_limit_holds_up_no_cached_commit) {
    fill_cache();
    keep_listing();
    limit_header = "RateLimit: \"api\";r=0;t=300\r\n";
    api_refusals = 100;
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_int_eq(mock_count("/api/"), 1);
    assert_contains(notes, "warning: using the cached copy of hf://owner/name: ");
    assert_contains(notes, "its rate limit; set HF_TOKEN");
    for (int rank = 0; rank < 2; rank++)
        assert_contains(test_shell("CTRAIN_LAUNCH_ID=one ctrain inspect hf://owner/name").err,
                        "using the cached copy");
}
END_TEST

START_TEST(a_silent_hub_is_announced) {
    setenv("CTRAIN_QUIET_WAIT", "0", 1);
    mood = SLOW;
    assert_ok(try_listing("hf://owner/name"));
    ck_assert_str_eq(notes, test_format("waiting for %s (it does not answer)\n", hub_address));
}
END_TEST

START_TEST(a_commit_needs_the_api_only_once) {
    assert_ok(ct_storage_write(CACHED "/listings/" COMMIT ".json", LISTING, 20)); /* damaged */
    const char *listed = listing_of("hf://owner/name@" COMMIT);
    ck_assert_int_eq(mock_count("/api/"), 1);
    ck_assert_str_eq(listing_of("hf://owner/name"), listed);
    ck_assert_int_eq(mock_count("/tree/"), 1);
    test_result result = test_shell("ctrain inspect hf://owner/name@" COMMIT);
    assert_contains(result.err, "model.safetensors");
    ck_assert_int_eq(mock_count("/api/"), 2);
}
END_TEST

START_TEST(another_launch_asks_again) {
    test_shell(
        "for id in one one two; do CTRAIN_LAUNCH_ID=$id ctrain inspect hf://owner/name; done");
    ck_assert_int_eq(mock_count("/revision/"), 2);
}
END_TEST

START_TEST(a_kept_listing_does_not_hide_that_the_hub_is_down) {
    fill_cache();
    keep_listing();
    mood = DOWN;
    ck_assert_str_eq(listing_of("hf://owner/name@" COMMIT), "config.json:2 ");
    assert_contains(notes, "using the cached copy");
}
END_TEST

START_TEST(an_expired_address_is_asked_for_again) {
    store_drops_after = 20;
    store_refusals = 1;
    ck_assert_str_eq(text_of(WEIGHTS_URL), WEIGHTS);
    ck_assert_int_eq(mock_count("GET /owner/name/resolve/"), 2);
}
END_TEST

START_TEST(the_host_that_fails_is_named) {
    mood = _i ? HUGE_FILE : WORKING;
    store_refusals = 100;
    assert_exit(test_shell("mkdir -p " CACHED "/blobs; truncate -s %s " CACHED
                           "/blobs/b10b.incomplete",
                           _i ? "59999999990" : "10"),
                0);
    assert_fails(try_opening(WEIGHTS_URL), CT_FAILED,
                 test_format("downloading from %s, to which %s redirects: HTTP 403; a firewall",
                             store_address, hub_address));
    ck_assert_ptr_null(strstr(ct_error(), "signed"));
    ck_assert_int_eq(strstr(ct_error(), "fetch it with `hf download`") != NULL, _i);
}
END_TEST

START_TEST(a_stored_token_may_have_expired) {
    assert_ok(ct_storage_write("home/token", TOKEN, strlen(TOKEN)));
    assert_fails(try_listing("hf://owner/other"), CT_INVALID, "may have expired; set HF_TOKEN");
}
END_TEST

START_TEST(stale_partial_files_are_removed) {
    const char *list = "LC_ALL=C; cd " CACHED "/blobs; echo *.incomplete";
    assert_exit(test_shell("mkdir -p home/hub/.locks/models--owner--name " CACHED
                           "/blobs; cd " CACHED "/blobs; "
                           "touch done done.incomplete fresh.incomplete; "
                           "touch -d '1 hour ago' {held,idle,idle.0a1b2c3d}.incomplete; "
                           "touch -d '1 month ago' old.incomplete"),
                0);
    assert_ok(try_listing("hf://owner/name"));
    ck_assert_str_eq(test_shell("%s", list).out,
                     "fresh.incomplete held.incomplete idle.0a1b2c3d.incomplete idle.incomplete\n");
    test_shell(
        "flock home/hub/.locks/models--owner--name/held.lock ctrain inspect hf://owner/name");
    ck_assert_str_eq(test_shell("%s", list).out, "fresh.incomplete held.incomplete\n");
}
END_TEST

START_TEST(the_group_may_use_a_lock) {
    umask(022);
    assert_ok(try_opening(WEIGHTS_URL));
    ck_assert_str_eq(test_shell("stat -c %%a home/hub/.locks/*/b10b.lock").out, "664\n");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("hf storage");
    TCase *tests = test_case(suite, "hf");
    tcase_add_checked_fixture(tests, start_hub, NULL);
    tcase_add_test(tests, conforms);
    tcase_add_test(tests, listing_downloads_nothing);
    tcase_add_test(tests, files_land_in_the_usual_layout);
    tcase_add_test(tests, a_data_set_has_its_own_routes);
    tcase_add_loop_test(tests, the_token_goes_to_the_hub_alone, 0, 2);
    tcase_add_test(tests, a_token_cannot_add_a_header);
    tcase_add_test(tests, a_dropped_download_goes_on);
    tcase_add_loop_test(tests, an_earlier_attempt_is_resumed, 0, 2);
    tcase_add_test(tests, a_truncated_blob_is_fetched_again);
    tcase_add_loop_test(tests, the_cache_serves_without_the_hub, 0, 2);
    tcase_add_test(tests, a_mirror_without_the_api_is_probed);
    tcase_add_test(tests, mistakes_are_named);
    tcase_add_loop_test(tests, a_rate_limit_is_waited_out, 0, CT_COUNT(limits));
    tcase_add_test(tests, a_rate_limit_holds_up_no_cached_commit);
    tcase_add_test(tests, a_silent_hub_is_announced);
    tcase_add_test(tests, a_commit_needs_the_api_only_once);
    tcase_add_test(tests, another_launch_asks_again);
    tcase_add_test(tests, a_kept_listing_does_not_hide_that_the_hub_is_down);
    tcase_add_test(tests, an_expired_address_is_asked_for_again);
    tcase_add_loop_test(tests, the_host_that_fails_is_named, 0, 2);
    tcase_add_test(tests, a_stored_token_may_have_expired);
    tcase_add_test(tests, stale_partial_files_are_removed);
    tcase_add_test(tests, the_group_may_use_a_lock);
    TCase *processes = test_case(suite, "processes");
    tcase_add_test(processes, one_process_asks_and_one_downloads);
    tcase_add_loop_test(processes, processes_download_without_working_locks, 0, 2);
    return suite;
}
