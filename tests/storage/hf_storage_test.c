/* hf:// against a mock Hub, whose large file is served by a second host as the real one's are. */
#include "tests/support/listing.h"
#include "tests/support/mock_server.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define TOKEN "hf_made_up_token"
#define CACHED "home/hub/models--owner--name"
#define WEIGHTS_URL "hf://owner/name/model.safetensors"

static const char WEIGHTS[] = "0123456789abcdefghijklmnopqrstuvwxyz";
static char hub_address[64], store_address[64];
static _Atomic enum { WORKING, WITHOUT_API, DOWN, GATED, UNSAFE_TAG } mood;
static _Atomic int64_t store_drops_after = INT64_MAX;
static atomic_bool store_ignores_ranges;

static void store(const mock_request *request) {
    if (store_ignores_ranges)
        mock_answer(request, 200, "", WEIGHTS);
    else
        mock_serve(request, "", WEIGHTS, sizeof WEIGHTS - 1, store_drops_after);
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
                                       "X-Linked-Size: 36\r\nLocation: %s/blob\r\n",
                                       store_address);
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
    if (strstr(request->line, " /small"))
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
        "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGINGFACE_HUB_CACHE"};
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
START_TEST(one_process_downloads) {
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
            _exit(ct_storage_read(WEIGHTS_URL, &text, NULL) != CT_OK || strcmp(text, WEIGHTS) != 0);
        }
    store_drops_after = 20; /* its pause before the retry lets the others catch up */
    start_hub();
    for (int i = 0; i < READERS; i++)
        ck_assert_int_eq(write(addresses[1], hub_address, sizeof hub_address), sizeof hub_address);
    for (int i = 0, status; i < READERS; i++)
        ck_assert(wait(&status) > 0 && status == 0);
    ck_assert_int_eq(mock_count("GET /blob"), 2);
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
    tcase_add_test(test_case(suite, "processes"), one_process_downloads);
    return suite;
}
