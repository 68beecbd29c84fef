/* s3:// against a mock that holds one object and misbehaves on request.
 * tests/interop/s3_training.py runs the conformance suite on a real server, which checks the
 * signatures. */
#include "core/config/config.h"
#include "core/ports/storage.h"
#include "plugins/storage/s3/parts.h"
#include "tests/support/listing.h"
#include "tests/support/mock_server.h"
#include "tests/support/notes.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SECRET "made-up-secret"
#define SESSION "made-up-session-token"
#define DECLARATION "<?xml version=\"1.0\" encoding=\"UTF-8\"?>"
#define ERROR(code) "<Error><Code>" code "</Code><Token>" SESSION "</Token></Error>"

enum { PART = 16 << 20, LARGE = 2 * PART + 5 };

static char object[LARGE], expected[LARGE];
static _Atomic int64_t object_bytes, drop_after = INT64_MAX;
static char mark[64], completion[1024];

/* The next `times` requests whose head has `part` get this answer; status 0 drops them. */
static struct {
    const char *part, *headers, *body;
    int status;
    atomic_int times;
} fault;

static void inject(const char *part, int times, int status, const char *headers, const char *body) {
    fault.part = part;
    fault.status = status;
    fault.headers = headers;
    fault.body = body;
    fault.times = times;
}

static void serve_listing(const mock_request *request) {
    if (mock_is(request, "GET /bucket?delimiter=%2F&encoding-type=url&list-type=2&prefix=run%2F"))
        mock_answer(request, 200, "",
                    "<ListBucketResult><Prefix>run/</Prefix><IsTruncated>true</IsTruncated>"
                    "<NextContinuationToken>a+b/=</NextContinuationToken>"
                    "<Contents><Key>run/</Key><Size>0</Size></Contents>"
                    "<Contents><Key>run/a&amp;&#34;&#xe9;</Key><Size>7</Size></Contents>"
                    "</ListBucketResult>");
    else if (mock_is(request, "GET /bucket?continuation-token=a%2Bb%2F%3D&delimiter="))
        mock_answer(request, 200, "",
                    "<ListBucketResult><CommonPrefixes><Prefix>run/b/</Prefix></CommonPrefixes>"
                    "</ListBucketResult>");
    else if (mock_is(request, "GET /bucket?prefix=run%2F&uploads="))
        mock_answer(request, 200, "", "<Upload><Key>run/c</Key><UploadId>old</UploadId></Upload>");
    else
        mock_answer(request, 200, "", "<ListBucketResult></ListBucketResult>");
}

static void serve_write(const mock_request *request) {
    const char *number = strstr(request->line, "partNumber=");
    const char *given = strstr(request->head, "x-amz-meta-upload: ");
    if (given) {
        memcpy(mark, given, strcspn(given, "\n") + 1);
        mock_answer(request, 200, "", "<UploadId>id/1</UploadId>");
    } else if (mock_is(request, "POST")) {
        stpncpy(completion, request->body, sizeof completion - 1);
        bool whole = strstr(request->body, "<PartNumber>3</PartNumber><ETag>&quot;tag&quot;<");
        mock_answer(request, whole ? 200 : 400, "",
                    " \n " DECLARATION " \n<CompleteMultipartUploadResult/>");
    } else {
        int64_t first = number ? (strtoll(strchr(number, '=') + 1, NULL, 10) - 1) * PART : 0;
        memcpy(object + first, request->body, request->body_bytes);
        object_bytes = ct_max(object_bytes, first + request->body_bytes);
        mock_answer(request, 200, "ETag: \"tag\"\r\n", "");
    }
}

static void server(const mock_request *request) {
    if (fault.times > 0 && strstr(request->head, fault.part)) {
        fault.times--;
        if (fault.status)
            mock_answer(request, fault.status, fault.headers, fault.body);
    } else if (mock_is(request, "GET /bucket?")) {
        serve_listing(request);
    } else if (mock_is(request, "GET")) {
        mock_serve(request, "ETag: \"tag\"\r\n", object, object_bytes, drop_after);
    } else if (mock_is(request, "DELETE") || mock_is(request, "HEAD")) {
        mock_answer(request, 200, mark, "");
    } else {
        serve_write(request);
    }
}

static void start_server(void) {
    static const char *const variables[] = {"AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION",
                                            "AWS_ENDPOINT_URL_S3", "AWS_WEB_IDENTITY_TOKEN_FILE"};
    for (int i = 0; i < CT_COUNT(variables); i++)
        unsetenv(variables[i]);
    setenv("AWS_ENDPOINT_URL", mock_start(server), 1);
    setenv("AWS_ACCESS_KEY_ID", "made-up-key", 1);
    setenv("AWS_SECRET_ACCESS_KEY", SECRET, 1);
    setenv("AWS_SESSION_TOKEN", SESSION, 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials", 1);
    setenv("AWS_CONFIG_FILE", "config", 1);
    collect_notes();
}

static void forget_variables(void) {
    unsetenv("AWS_ACCESS_KEY_ID");
    unsetenv("AWS_SECRET_ACCESS_KEY");
}

static void fill(char *data) {
    for (int i = 0; i < LARGE; i += 61)
        data[i] = (char)(i % 251);
}

START_TEST(a_small_file_is_one_signed_request) {
    assert_ok(ct_storage_write("s3://bucket//a b/./c=+", "text", 4));
    ck_assert_int_eq(mock_count("PUT /bucket/a%20b/c%3D%2B HTTP"), 1);
    ck_assert_str_eq(text_of("s3://bucket/key"), "text");
    ck_assert_int_eq(mock_count(" HTTP/"), 2);
    ck_assert_int_eq(mock_count("/us-east-1/s3/aws4_request"), 2);
    ck_assert_int_eq(mock_count("x-amz-content-sha256;x-amz-date;x-amz-security-token"), 2);
    ck_assert_int_eq(mock_count(SECRET), 0);
}
END_TEST

START_TEST(an_upload_outlasts_faults) {
    static const struct {
        const char *part, *body;
        int status;
    } faults[] = {{"partNumber=2", "", 0},
                  {"partNumber=2", ERROR("SlowDown"), 503},
                  {"partNumber=3", ERROR("RequestTimeout"), 400},
                  {"POST /bucket/key?uploadId=id%2F1", " " DECLARATION ERROR("InternalError"), 200},
                  {"POST /bucket/key?uploadId=id%2F1", ERROR("ServiceUnavailable"), 200}};
    fill(expected);
    inject(faults[_i].part, 2, faults[_i].status, "", faults[_i].body);
    assert_ok(ct_storage_write("s3://bucket/key", expected, LARGE));
    ck_assert_int_eq(mock_count(faults[_i].part), 3);
    ck_assert(object_bytes == LARGE && memcmp(object, expected, LARGE) == 0);
    ck_assert_int_eq(mock_count("DELETE") + mock_count("HEAD"), 0);
}
END_TEST

START_TEST(a_failed_upload_is_aborted) {
    inject("partNumber=1", 1, 507, "", ERROR("StorageFull"));
    assert_fails(ct_storage_write("s3://bucket/key", expected, LARGE), CT_FAILED, "StorageFull");
    ck_assert_int_eq(mock_count("DELETE /bucket/key?uploadId=id%2F1"), 1);
    ck_assert_int_eq(mock_count("POST /bucket/key?uploadId"), 0);
}
END_TEST

START_TEST(a_completion_whose_answer_was_lost_counts) {
    inject("POST /bucket/key?uploadId", 1, 404, "", ERROR("NoSuchUpload"));
    assert_ok(ct_storage_write("s3://bucket/key", expected, LARGE));
    ck_assert_int_eq(mock_count("HEAD /bucket/key"), 1);
}
END_TEST

static const char *const no_confirmations[] = {"", " \n", "<html><body>OK<br></body></html>",
                                               "<CompleteMultipartUploadResult><ETag>a</ETag>"};

START_TEST(an_unconfirmed_completion_is_checked) {
    inject("POST /bucket/key?uploadId", 1, 200, "", no_confirmations[_i]);
    assert_ok(ct_storage_write("s3://bucket/key", expected, PART + 1));
    ck_assert_int_eq(mock_count("HEAD /bucket/key"), 1);
}
END_TEST

START_TEST(a_large_read_is_cut_up_and_resumed) {
    fill(object);
    object_bytes = LARGE;
    drop_after = 3 << 20;
    ct_reader *reader;
    assert_ok(ct_reader_open("s3://bucket/key", &reader));
    assert_ok(ct_reader_read(reader, 0, expected, LARGE));
    ck_assert(memcmp(object, expected, LARGE) == 0);
    ck_assert_int_eq(mock_count("If-Match: \"tag\""), 2 * 8);
    inject("If-Match", 1, 412, "", ERROR("PreconditionFailed"));
    assert_fails(ct_reader_read(reader, PART, expected, 1), CT_FAILED, "was replaced");
    ct_reader_close(reader);
}
END_TEST

START_TEST(small_reads_in_order_share_requests) {
    fill(object);
    object_bytes = LARGE;
    ct_reader *reader;
    assert_ok(ct_reader_open("s3://bucket/key", &reader));
    for (int64_t offset = 0; offset < 4000000; offset += 4000) {
        assert_ok(ct_reader_read(reader, offset, expected, 2000));
        ck_assert_mem_eq(expected, object + offset, 2000);
    }
    ct_reader_close(reader);
    ck_assert_int_le(mock_count("GET"), 7);
}
END_TEST

START_TEST(listings_are_paged_and_removal_is_thorough) {
    ck_assert_str_eq(listing_of("s3://bucket/run/"), "a&\"é:7 b:-1 ");
    assert_ok(ct_storage_remove("s3://bucket/run"));
    ck_assert_int_eq(mock_count("DELETE /bucket/run/a%26%22%C3%A9 HTTP"), 1);
    ck_assert_int_eq(mock_count("DELETE /bucket/run/ HTTP"), 1);
    ck_assert_int_eq(mock_count("DELETE /bucket/run/c?uploadId=old"), 1);
    assert_fails(ct_storage_remove("s3://bucket/"), CT_INVALID, "whole bucket");
}
END_TEST

#define FILE_NAMED(key) "<Contents><Key>run/" key "</Key><Size>1</Size></Contents>"
#define LISTING(entries) "<ListBucketResult>" entries "</ListBucketResult>"

static const char *const listings[][2] = {
    {DECLARATION "\n<ListBucketResult xmlns='http://s3.amazonaws.com/doc/2006-03-01/'>\n"
                 "  " FILE_NAMED(" a+%20 ") "\n</ListBucketResult>\n",
     " a+%20 :1 "},
    {"<s3:ListBucketResult xmlns:s3='urn:s3'><s3:Contents id='1'><s3:Key>run/a</s3:Key>"
     "<s3:Size>2</s3:Size></s3:Contents></s3:ListBucketResult>",
     "a:2 "},
    {LISTING(FILE_NAMED("&lt;&#x1F600;&#13;é") FILE_NAMED("<![CDATA[<Error>]]>")),
     "<\xf0\x9f\x98\x80\ré:1 <Error>:1 "},
    {LISTING(FILE_NAMED("a+b%2B%01%C3%A9") "<CommonPrefixes><Prefix>run%2F%25%2F</Prefix>"
                                           "</CommonPrefixes><EncodingType>url</EncodingType>"),
     "a b+\001é:1 %:-1 "},
};

START_TEST(listings_come_in_many_forms) {
    inject("list-type", 1, 200, "", listings[_i][0]);
    ck_assert_str_eq(listing_of("s3://bucket/run"), listings[_i][1]);
}
END_TEST

START_TEST(a_broken_listing_is_never_a_short_one) {
    const char *whole = LISTING(FILE_NAMED("a") FILE_NAMED("b"));
    for (int length = 0; whole[length]; length++) {
        inject("list-type", 1, 200, "", test_format("%.*s", length, whole));
        assert_fails(try_listing("s3://bucket/run"), CT_FAILED, "no S3 listing");
    }
    inject("list-type", 1, 200, "", LISTING(FILE_NAMED("a") FILE_NAMED("&") FILE_NAMED("b")));
    assert_fails(try_listing("s3://bucket/run"), CT_FAILED, "no S3 listing");
    inject("list-type", 1, 200, "", "<!DOCTYPE html><html><p>Please&nbsp;log in</html>");
    assert_fails(try_listing("s3://bucket/run"), CT_FAILED, "no S3 listing");
}
END_TEST

START_TEST(refusals_are_told_apart) {
    static const struct {
        int answer;
        ct_status status;
        const char *headers, *body, *message;
    } refusals[] = {
        {404, CT_NOT_FOUND, "", ERROR("NoSuchKey"), "s3://bucket/key does not exist"},
        {404, CT_NOT_FOUND, "", "<Error><Code>NoSuchKey</Code><Key>&#1;</Key></Error>",
         "not exist"},
        {404, CT_INVALID, "", "<Error><Code>NoSuchKey", "answers HTTP 404"},
        {404, CT_INVALID, "", ERROR("NoSuchBucket"), "has no bucket \"bucket\""},
        {404, CT_INVALID, "", "<html>Not found</html>", "check the endpoint"},
        {403, CT_INVALID, "", ERROR("SignatureDoesNotMatch"),
         "refuses the credentials from the AWS"},
        {400, CT_INVALID, "", ERROR("ExpiredToken"), "(ExpiredToken)"},
        {403, CT_INVALID, "", ERROR("RequestTimeTooSkewed"), "clock"},
        {301, CT_INVALID, "x-amz-bucket-region: eu-west-3\r\n", "", "region = eu-west-3"},
    };
    inject("GET", 1, refusals[_i].answer, refusals[_i].headers, refusals[_i].body);
    assert_fails(try_opening("s3://bucket/key"), refusals[_i].status, refusals[_i].message);
    ck_assert_ptr_null(strstr(ct_error(), "made-up"));
    ck_assert_int_eq(mock_count("GET"), 1);
}
END_TEST

START_TEST(bad_urls_reach_no_server) {
    assert_fails(try_opening("s3:///key"), CT_INVALID, "s3://BUCKET/KEY");
    assert_fails(try_opening("s3://host:9000/key"), CT_INVALID, "endpoint");
    assert_fails(try_opening("s3://bucket/../key"), CT_INVALID, "\"..\"");
    assert_fails(try_opening(test_format("s3://bucket/%01025d", 0)), CT_INVALID, "allows 1024");
    assert_fails(try_opening("s3://key:" SECRET "@bucket/key"), CT_INVALID, "credentials");
    ck_assert_ptr_null(strstr(ct_error(), SECRET));
    ck_assert_int_eq(mock_count(" HTTP/"), 0);
}
END_TEST

START_TEST(profiles_are_read_and_renewed) {
    const char *form = "[default]\r\naws_access_key_id = wrong\r\n\r\n[work]\r\n# a comment\r\n"
                       "aws_access_key_id=%s\r\naws_secret_access_key = s\r\n"
                       "aws_session_token = %02000d=";
    forget_variables();
    setenv("AWS_PROFILE", "work", 1);
    test_write("config", "[profile work]\ns3 =\n  region = wrong\nregion = eu-north-1\n");
    test_write("credentials", test_format(form, "first", 7));
    assert_ok(try_opening("s3://bucket/key"));
    ck_assert_int_eq(mock_count("/eu-north-1/s3/"), 1);
    ck_assert_int_eq(mock_count(test_format("token: %02000d=\r\n", 7)), 1);
    inject("Credential=first/", 100, 400, "", ERROR("ExpiredToken"));
    assert_fails(try_opening("s3://bucket/key"), CT_FAILED, "AWS profile \"work\"");
    test_write("credentials", test_format(form, "second", 8));
    assert_ok(try_opening("s3://bucket/key"));
}
END_TEST

START_TEST(without_credentials_requests_are_unsigned) {
    forget_variables();
    setenv("AWS_PROFILE", "absent", 1);
    assert_fails(try_opening("s3://bucket/key"), CT_INVALID, "in AWS profile \"absent\"");
    unsetenv("AWS_PROFILE");
    assert_ok(try_opening("s3://bucket/key"));
    ck_assert_int_eq(mock_count("Authorization"), 0);
    inject("GET", 1, 403, "", ERROR("AccessDenied"));
    assert_fails(try_opening("s3://bucket/key"), CT_INVALID, "set AWS_ACCESS_KEY_ID");
}
END_TEST

START_TEST(a_session_token_in_a_variable_is_warned_of) {
    assert_ok(try_opening("s3://bucket/key"));
    assert_ok(try_opening("s3://bucket/key"));
    assert_contains(notes, "warning: AWS_SESSION_TOKEN will expire");
    ck_assert_str_eq(strchr(notes, '\n'), "\n");
}
END_TEST

START_TEST(a_role_is_never_passed_over_in_silence) {
    forget_variables();
    test_write("credentials", "[default]\naws_access_key_id = base\naws_secret_access_key = s\n");
    test_write("config", "[default]\nrole_arn = arn:aws:iam::1:role/r\nsource_profile = default\n");
    assert_fails(try_opening("s3://bucket/key"), CT_INVALID, "has a role_arn, which ctrain cannot");
    ck_assert_int_eq(mock_count(" HTTP/"), 0);
    test_write("config", "");
    setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token", 1);
    assert_ok(try_opening("s3://bucket/key"));
    assert_contains(notes, "not the role of AWS_WEB_IDENTITY_TOKEN_FILE");
}
END_TEST

START_TEST(a_default_profile_of_no_use_leaves_a_public_bucket_open) {
    forget_variables();
    test_write("config",
               _i ? "[default]\nrole_arn = r\n" : "[default]\ncredential_process = false\n");
    assert_ok(try_opening("s3://bucket/key"));
    ck_assert_int_eq(mock_count("Authorization"), 0);
    assert_contains(notes, "warning: requests to S3 are unsigned");
}
END_TEST

static void use_process(const char *command) {
    forget_variables();
    setenv("AWS_PROFILE", "default", 1);
    test_write("config", test_format("[default]\ncredential_process = %s\n", command));
}

/* What `cat answer` then prints. */
static void write_answer(const char *key, const char *expiration) {
    test_write("answer",
               test_format("{\"Version\": 1, \"AccessKeyId\": \"%s\", \"SecretAccessKey\": "
                           "\"" SECRET "\", \"SessionToken\": \"token-of-%s\", "
                           "\"Expiration\": \"%s\"}",
                           key, key, expiration));
}

static void set_option(const char *setting) {
    ct_config *config = ct_config_create();
    assert_ok(ct_config_set(config, "storage.s3.%s", setting));
    assert_ok(ct_storage_configure(config));
    ct_config_destroy(config);
}

START_TEST(a_process_gets_its_words_without_a_shell) {
    test_write("script", "printf '[%s]' \"$@\" >words; cat answer");
    write_answer("first", "");
    use_process("sh  script 'a b' \"c \\\"d\\\" \\e\" f\\ g\n  # a comment\n    '' $HOME;>h `i`");
    assert_ok(try_opening("s3://bucket/key"));
    ck_assert_str_eq(test_read("words"), "[a b][c \"d\" \\e][f g][][$HOME;>h][`i`]");
    ck_assert_int_eq(mock_count("Credential=first/"), 1);
    ck_assert_int_eq(mock_count("x-amz-security-token: token-of-first\r\n"), 1);
    ck_assert_str_eq(notes, "");
}
END_TEST

static const struct {
    int hours_ahead; /* of UTC, as the time is written */
    const char *ending;
    bool expired;
} expirations[] = {
    {1, "Z", false}, {-1, ".189000+00:00", true}, {2, "+03:00", true}, {-2, "-0300", false},
    {1, "", false},
};

START_TEST(a_process_runs_again_when_its_credentials_expire) {
    char written[32];
    time_t when = time(NULL) + (time_t)3600 * expirations[_i].hours_ahead;
    strftime(written, sizeof written, "%Y-%m-%dT%H:%M:%S", gmtime(&when));
    use_process("cat answer");
    write_answer("first", test_format("%s%s", written, expirations[_i].ending));
    assert_ok(try_opening("s3://bucket/key"));
    write_answer("second", "");
    assert_ok(try_opening("s3://bucket/key"));
    ck_assert_int_eq(mock_count("Credential=second/"), expirations[_i].expired);
}
END_TEST

START_TEST(a_process_runs_again_after_a_refusal) {
    use_process("cat answer");
    write_answer("first", "");
    assert_ok(try_opening("s3://bucket/key"));
    inject("Credential=first/", 100, 400, "", ERROR("ExpiredToken"));
    test_write("answer", "");
    assert_fails(try_opening("s3://bucket/key"), CT_FAILED, "(ExpiredToken)");
    assert_contains(notes, "warning: cannot renew the S3 credentials: the credential_process of");
    write_answer("second", "");
    assert_ok(ct_storage_write("s3://bucket/key", "text", 4));
}
END_TEST

START_TEST(a_process_that_fails_is_explained) {
    static const char *const failures[][2] = {
        {"./absent " SECRET, "profile \"default\": ./absent: cannot start it: No such file"},
        {"sh -c 'echo " SECRET "; echo " SECRET " >&2; exit 3'", "sh: it exits with status 3"},
        {"TOKEN=" SECRET " cat answer", "TOKEN=...: there is no shell"},
        {"echo '" SECRET, "a quote is not closed"},
        {"echo " SECRET, "must print JSON"},
        {"sed s/1/2/ answer", "with \"Version\": 1"},
        {"sed s/2999-/soon/ answer", "its Expiration is not a time"},
        {"sed 's/token-of/&\\\\r\\\\nOther:/' answer", "holds a space or a line break"},
        {"yes", "far more than credentials"},
    };
    write_answer("key", "2999-01-01T00:00:00Z");
    for (int i = 0; i < CT_COUNT(failures); i++) {
        use_process(failures[i][0]);
        assert_fails(try_opening("s3://bucket/key"), CT_INVALID, failures[i][1]);
        ck_assert_ptr_null(strstr(ct_error(), SECRET));
    }
    ck_assert_int_eq(mock_count(" HTTP/"), 0);
}
END_TEST

START_TEST(a_process_that_hangs_is_announced_and_ended) {
    setenv("CTRAIN_QUIET_WAIT", "0", 1);
    use_process("sleep 1000");
    set_option("timeout=1");
    assert_fails(try_opening("s3://bucket/key"), CT_FAILED, "has not ended within 1 s");
    ck_assert_str_eq(notes, "waiting for S3 credentials from sleep\n");
}
END_TEST

START_TEST(a_services_section_gives_the_endpoint) {
    const char *address = test_format("%s", getenv("AWS_ENDPOINT_URL"));
    const char *form = "[default]\nendpoint_url = %s/general\nservices = %s\n"
                       "[services local]\nsts =\n  endpoint_url = %s/sts\n"
                       "s3 =\n  other = 1\n  endpoint_url = %s/ours\n";
    unsetenv("AWS_ENDPOINT_URL");
    test_write("config", test_format(form, address, "lcoal", address, address));
    assert_fails(try_opening("s3://bucket/key"), CT_INVALID, "has no [services lcoal]");
    test_write("config", test_format(form, address, "local", address, address));
    assert_ok(try_opening("s3://bucket/key"));
    ck_assert_int_eq(mock_count("GET /ours/bucket/key"), 1);
}
END_TEST

START_TEST(a_demand_for_checksums_is_explained) {
    assert_ok(try_opening("s3://bucket/key"));
    inject("PUT", 1, 400, "",
           "<Error><Code>InvalidRequest</Code><Message>Content-MD5 OR x-amz-checksum- HTTP header "
           "is required for Put Object requests with Object Lock parameters</Message></Error>");
    assert_fails(ct_storage_write("s3://bucket/key", "", 0), CT_INVALID, "checksums = true");
}
END_TEST

/* The values are botocore's. */
START_TEST(uploads_carry_checksums_on_request) {
    set_option("checksums=true");
    assert_ok(ct_storage_write("s3://bucket/key", "123456789", 9));
    ck_assert_int_eq(mock_count("x-amz-checksum-crc32: y/Q5Jg==\r\n"), 1);
    assert_ok(ct_storage_write("s3://bucket/key", expected, LARGE));
    ck_assert_int_eq(mock_count("x-amz-checksum-algorithm: CRC32\r\n"), 1);
    ck_assert_int_eq(mock_count("x-amz-checksum-crc32: "), 1 + 3);
    assert_contains(completion, "</ETag><ChecksumCRC32>xiL3HQ==</ChecksumCRC32></Part></Complete");
}
END_TEST

START_TEST(parts_stay_equal_for_other_servers) {
    int64_t total = 0, on_amazon = 0;
    for (int i = 0; i < S3_MOST_PARTS; i++) {
        total += s3_open_ended_part(PART, i, false);
        on_amazon += s3_open_ended_part(PART, i, true);
    }
    ck_assert_int_eq(s3_open_ended_part(PART, 8999, false), PART);
    ck_assert_int_gt(total, (int64_t)1900 << 30);
    ck_assert_int_gt(on_amazon, (int64_t)5 << 40);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("s3 storage");
    TCase *tests = test_case(suite, "s3");
    tcase_add_checked_fixture(tests, start_server, NULL);
    tcase_add_test(tests, a_small_file_is_one_signed_request);
    tcase_add_loop_test(tests, an_upload_outlasts_faults, 0, 5);
    tcase_add_test(tests, a_failed_upload_is_aborted);
    tcase_add_test(tests, a_completion_whose_answer_was_lost_counts);
    tcase_add_loop_test(tests, an_unconfirmed_completion_is_checked, 0, CT_COUNT(no_confirmations));
    tcase_add_test(tests, a_large_read_is_cut_up_and_resumed);
    tcase_add_test(tests, small_reads_in_order_share_requests);
    tcase_add_test(tests, listings_are_paged_and_removal_is_thorough);
    tcase_add_loop_test(tests, listings_come_in_many_forms, 0, CT_COUNT(listings));
    tcase_add_test(tests, a_broken_listing_is_never_a_short_one);
    tcase_add_loop_test(tests, refusals_are_told_apart, 0, 9);
    tcase_add_test(tests, bad_urls_reach_no_server);
    tcase_add_test(tests, profiles_are_read_and_renewed);
    tcase_add_test(tests, without_credentials_requests_are_unsigned);
    tcase_add_test(tests, a_session_token_in_a_variable_is_warned_of);
    tcase_add_loop_test(tests, a_default_profile_of_no_use_leaves_a_public_bucket_open, 0, 2);
    tcase_add_test(tests, a_role_is_never_passed_over_in_silence);
    tcase_add_test(tests, a_process_gets_its_words_without_a_shell);
    tcase_add_loop_test(tests, a_process_runs_again_when_its_credentials_expire, 0,
                        CT_COUNT(expirations));
    tcase_add_test(tests, a_process_runs_again_after_a_refusal);
    tcase_add_test(tests, a_process_that_fails_is_explained);
    tcase_add_test(tests, a_process_that_hangs_is_announced_and_ended);
    tcase_add_test(tests, a_services_section_gives_the_endpoint);
    tcase_add_test(tests, a_demand_for_checksums_is_explained);
    tcase_add_test(tests, uploads_carry_checksums_on_request);
    tcase_add_test(tests, parts_stay_equal_for_other_servers);
    return suite;
}
