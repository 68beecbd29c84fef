/* s3:// against a mock that holds one object and misbehaves on request.
 * tests/interop/s3_training.py runs the conformance suite on a real server, which checks the
 * signatures. */
#include "tests/support/listing.h"
#include "tests/support/mock_server.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define SECRET "made-up-secret"
#define SESSION "made-up-session-token"
#define DECLARATION "<?xml version=\"1.0\" encoding=\"UTF-8\"?>"
#define ERROR(code) "<Error><Code>" code "</Code><Token>" SESSION "</Token></Error>"

enum { PART = 16 << 20, LARGE = 2 * PART + 5 };

static char object[LARGE], expected[LARGE];
static _Atomic int64_t object_bytes, drop_after = INT64_MAX;
static char mark[64];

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
                                            "AWS_ENDPOINT_URL_S3"};
    for (int i = 0; i < CT_COUNT(variables); i++)
        unsetenv(variables[i]);
    setenv("AWS_ENDPOINT_URL", mock_start(server), 1);
    setenv("AWS_ACCESS_KEY_ID", "made-up-key", 1);
    setenv("AWS_SECRET_ACCESS_KEY", SECRET, 1);
    setenv("AWS_SESSION_TOKEN", SESSION, 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials", 1);
    setenv("AWS_CONFIG_FILE", "config", 1);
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
    } faults[] = {
        {"partNumber=2", "", 0},
        {"partNumber=2", ERROR("SlowDown"), 503},
        {"partNumber=3", ERROR("RequestTimeout"), 400},
        {"POST /bucket/key?uploadId=id%2F1", " " DECLARATION ERROR("InternalError"), 200}};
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

Suite *test_suite(void) {
    Suite *suite = suite_create("s3 storage");
    TCase *tests = test_case(suite, "s3");
    tcase_add_checked_fixture(tests, start_server, NULL);
    tcase_add_test(tests, a_small_file_is_one_signed_request);
    tcase_add_loop_test(tests, an_upload_outlasts_faults, 0, 4);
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
    return suite;
}
