#include "io/dataset/data_file.h"
#include "io/dataset/read_log.h"
#include "tests/support/documents.h"
#include "tests/support/test.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static void write_at_time(const char *text, time_t seconds)
{
    FILE *file = fopen("shard", "we");
    fputs(text, file);
    fclose(file);
    const struct timespec times[] = {{.tv_sec = seconds}, {.tv_sec = seconds}};
    assert_int_equal(utimensat(AT_FDCWD, "shard", times, 0), 0);
}

static void assert_reads(int64_t offset, const char *expected)
{
    char bytes[8] = "";
    lk_data_file *file = NULL;
    assert_ok(lk_data_file_open("shard", &file));
    assert_ok(lk_data_file_read(file, offset, bytes, (int64_t)strlen(expected)));
    lk_data_file_close(file);
    assert_string_equal(bytes, expected);
}

/* The file's bytes change behind an unchanged stamp, which shows where a read came from. */
static void a_log_serves_only_the_same_reads_of_the_same_file(void)
{
    enter_temporary_folder();
    write_at_time("abcdef", 1000);
    lk_read_log first = {0}, second = {0};
    lk_read_log_begin(&first);
    assert_reads(0, "abc");
    assert_reads(3, "de");
    int64_t bytes = first.bytes;
    char *packed = malloc(bytes);
    lk_read_log_pack(&first, packed);
    lk_read_log_end(&first);

    write_at_time("ABCDEF", 1000);
    assert_reads(0, "ABC");
    lk_read_log_begin(&second);
    assert_ok(lk_read_log_unpack(&second, packed, bytes));
    assert_reads(0, "abc");
    assert_reads(3, "de");
    assert_reads(3, "DEF");
    write_at_time("ABCDEF", 1001);
    assert_reads(0, "ABC");
    lk_read_log_end(&second);
    free(packed);
}

int main(void)
{
    TEST(a_log_serves_only_the_same_reads_of_the_same_file);
    return run_added_tests();
}
