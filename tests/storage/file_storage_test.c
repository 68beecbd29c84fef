#include "tests/support/listing.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

START_TEST(conforms) {
    test_conformance(&conformance_storage[_i], CT_KIND_STORAGE, "file", NULL, NULL);
}
END_TEST

START_TEST(a_file_url_is_a_path) {
    CT_SCOPED char *here = getcwd(NULL, 0);
    assert_ok(ct_storage_write(test_format("file://%s/a/b", here), "text", 4));
    ck_assert_str_eq(test_read("a/b"), "text");
    CT_SCOPED char *path = NULL;
    assert_ok(ct_storage_local_path(test_format("file://%s/a/b", here), &path));
    ck_assert_str_eq(path, test_format("%s/a/b", here));
}
END_TEST

START_TEST(files_follow_the_umask) {
    umask(027);
    assert_ok(ct_storage_write("a/b", "", 0));
    ck_assert_str_eq(test_shell("stat -c %%a a a/b").out, "750\n640\n");
}
END_TEST

START_TEST(remove_never_follows_links) {
    assert_exit(
        test_shell("mkdir kept doomed && echo text > kept/file && ln -s ../kept doomed/link "
                   "&& ln -s kept link"),
        0);
    assert_ok(ct_storage_remove("doomed"));
    assert_ok(ct_storage_remove("link/"));
    ck_assert_str_eq(test_shell("find . -mindepth 1").out, "./kept\n./kept/file\n");
    assert_fails(ct_storage_remove(""), CT_INVALID, "refusing");
}
END_TEST

START_TEST(list_follows_links_and_skips_dangling_ones) {
    assert_exit(test_shell("mkdir snapshot && echo text > blob && ln -s ../blob snapshot/file && "
                           "ln -s ../gone snapshot/dangling"),
                0);
    ck_assert_str_eq(listing_of("snapshot"), "file:5 ");
}
END_TEST

START_TEST(a_pipe_is_neither_read_nor_replaced) {
    ck_assert_int_eq(mkfifo("pipe", 0600), 0);
    assert_fails(try_opening("pipe"), CT_INVALID, "pipe or a device");
    assert_fails(ct_storage_write("pipe", "text", 4), CT_INVALID, "pipe or a device");
}
END_TEST

static void kill_a_writer(const char *path, int64_t announced_bytes) {
    if (fork() == 0) {
        static char zeros[1 << 20];
        ct_writer *writer;
        if (ct_writer_create(path, announced_bytes, &writer) == CT_OK &&
            ct_writer_append(writer, zeros, sizeof zeros) == CT_OK)
            raise(SIGKILL);
        _exit(1);
    }
    int status;
    wait(&status);
    ck_assert(WIFSIGNALED(status));
}

static const int64_t announced[] = {-1, 2 << 20};

START_TEST(a_killed_writer_leaves_the_old_file) {
    assert_ok(ct_storage_write("folder/file", "old", 3));
    kill_a_writer("folder/file", announced[_i]);
    ck_assert_str_eq(listing_of("folder"), "file:3 ");
    assert_ok(ct_storage_remove("folder"));
    ck_assert_str_eq(test_shell("ls -A").out, "");
}
END_TEST

START_TEST(the_next_writer_removes_what_a_killed_one_left) {
    kill_a_writer("folder/file", announced[_i]);
    assert_ok(ct_storage_write("folder/other", "", 0));
    ck_assert_str_eq(test_shell("ls -A folder").out, "other\n");
}
END_TEST

/* The folder has two spellings, as a process sweeps each only once. */
START_TEST(a_sweep_spares_files_that_may_be_in_use) {
    ct_writer *writer;
    assert_ok(ct_writer_create("folder/file", 0, &writer));
    assert_exit(
        test_shell("cd folder; touch -d '2 days ago' .ctrain-partial-* .ctrain-partial-old; "
                   "touch .ctrain-partial-far"),
        0);
    assert_ok(ct_storage_write("./folder/other", "", 0));
    assert_ok(ct_writer_finish(writer, CT_OK));
    ck_assert_str_eq(test_shell("LC_ALL=C ls -A folder").out, ".ctrain-partial-far\nfile\nother\n");
}
END_TEST

/* A limit on the size of files stands in for a full disk, which only root could arrange. */
static const struct {
    rlim_t limit;
    int64_t bytes;
} overflows[] = {{1 << 20, 2 << 20},
                 {16 << 20, 40 << 20},
                 {(20 << 20) + 1, 40 << 20},
                 {(40 << 20) + 1, (40 << 20) + 2}};

START_TEST(a_failed_write_harms_nothing) {
    CT_SCOPED char *zeros = ct_allocate(overflows[_i].bytes, 1);
    struct rlimit limit = {overflows[_i].limit, overflows[_i].limit};
    assert_ok(ct_storage_write("file", "old", 3));
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_fails(ct_storage_write("file", zeros, overflows[_i].bytes), CT_FAILED,
                 "cannot write file: File too large");
    ck_assert_str_eq(test_shell("ls -A; cat file").out, "file\nold");
}
END_TEST

static const int64_t endings[] = {0, 1, 512, 4096, (8 << 20) - 1};

START_TEST(a_large_file_may_end_anywhere) {
    int64_t bytes = (32 << 20) + endings[_i];
    CT_SCOPED char *data = NULL;
    assert_exit(test_shell("head -c %lld /dev/urandom >original", (long long)bytes), 0);
    assert_ok(ct_storage_read("original", &data, NULL));
    assert_ok(ct_storage_write("copy", data, bytes));
    assert_exit(test_shell("cmp original copy >&2"), 0);
}
END_TEST

START_TEST(a_file_that_shrinks_is_truncated) {
    test_write("file", "0123456789");
    ct_reader *reader;
    char bytes[10];
    assert_ok(ct_reader_open("file", &reader));
    ck_assert_int_eq(truncate("file", 4), 0);
    assert_fails(ct_reader_read(reader, 0, bytes, 10), CT_INVALID, "file is truncated");
    ct_reader_close(reader);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("file storage");
    TCase *tests = test_case(suite, "file");
    tcase_add_loop_test(tests, conforms, 0, test_case_count(conformance_storage));
    tcase_add_test(tests, a_file_url_is_a_path);
    tcase_add_test(tests, files_follow_the_umask);
    tcase_add_test(tests, remove_never_follows_links);
    tcase_add_test(tests, list_follows_links_and_skips_dangling_ones);
    tcase_add_test(tests, a_pipe_is_neither_read_nor_replaced);
    tcase_add_loop_test(tests, a_killed_writer_leaves_the_old_file, 0, CT_COUNT(announced));
    tcase_add_loop_test(tests, the_next_writer_removes_what_a_killed_one_left, 0,
                        CT_COUNT(announced));
    tcase_add_test(tests, a_sweep_spares_files_that_may_be_in_use);
    tcase_add_loop_test(tests, a_failed_write_harms_nothing, 0, CT_COUNT(overflows));
    tcase_add_loop_test(tests, a_large_file_may_end_anywhere, 0, CT_COUNT(endings));
    tcase_add_test(tests, a_file_that_shrinks_is_truncated);
    return suite;
}
