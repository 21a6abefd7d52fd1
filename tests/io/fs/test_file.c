#include "io/fs/file.h"
#include "tests/support/documents.h"

#include <sys/stat.h>
#include <unistd.h>

static void a_draft_appears_only_when_it_is_finished(void)
{
    lk_atomic_file draft;
    write_text("result", "old");
    assert_ok(lk_atomic_file_begin(&draft, "result"));
    assert_ok(lk_atomic_file_write(&draft, "ne", 2));
    assert_ok(lk_atomic_file_write(&draft, "w", 1));
    assert_true(lk_is_temporary_name(draft.path.text) && !lk_is_temporary_name("result"));
    assert_string_equal(read_text("result"), "old");
    assert_ok(lk_atomic_file_finish(&draft, LK_OK));
    assert_string_equal(read_text("result"), "new");
    assert_int_equal(access(draft.path.text, F_OK), -1);
}

static void a_failed_draft_leaves_no_trace(void)
{
    lk_atomic_file draft;
    write_text("kept", "old");
    assert_ok(lk_atomic_file_begin(&draft, "kept"));
    assert_int_equal(lk_atomic_file_finish(&draft, lk_atomic_file_copy(&draft, "absent")),
                     LK_FAILED);
    assert_string_equal(read_text("kept"), "old");
    assert_int_equal(access(draft.path.text, F_OK), -1);
}

static void a_place_that_cannot_be_written_is_refused_at_once(void)
{
    lk_atomic_file draft;
    assert_ok(lk_make_directories("a/b/c"));
    assert_invalid(lk_atomic_file_begin(&draft, "a/b/c"), "not a plain file");
    assert_invalid(lk_atomic_file_begin(&draft, "absent/file"), "cannot write absent/file");
    write_text("plain", "");
    assert_invalid(lk_make_directories("plain/folder"), "cannot create the directory");
}

static void a_link_moves_without_harming_its_file(void)
{
    write_text("first", "1");
    write_text("second", "2");
    assert_ok(lk_publish_link("first", "best"));
    assert_string_equal(read_text("best"), "1");
    assert_ok(lk_publish_link("second", "best"));
    assert_string_equal(read_text("best"), "2");
    assert_string_equal(read_text("first"), "1");
}

static mode_t mode_of(const char *path)
{
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    return file.st_mode & ACCESSPERMS;
}

static void a_replaced_file_keeps_its_mode(void)
{
    static const mode_t modes[] = {0600, 0666, 0440, 0750};
    write_text("replaced", "old");
    for (int i = 0; i < LK_COUNT(modes); i++) {
        lk_atomic_file draft;
        chmod("replaced", modes[i]);
        assert_ok(lk_atomic_file_begin(&draft, "replaced"));
        assert_int_equal(mode_of(draft.path.text), 0600);
        assert_ok(lk_atomic_file_finish(&draft, lk_atomic_file_write(&draft, "new", 3)));
        assert_int_equal(mode_of("replaced"), modes[i]);
    }
}

static void two_links_to_one_file_keep_their_own_modes(void)
{
    write_text("private", "old");
    write_text("shared", "old");
    write_text("step", "new");
    chmod("private", 0600);
    chmod("shared", 0664);
    assert_ok(lk_publish_link("step", "private"));
    assert_ok(lk_publish_link("step", "shared"));
    assert_true(lk_same_file("step", "private"));
    assert_string_equal(read_text("shared"), "new");
    assert_int_equal(mode_of("private"), 0600);
    assert_int_equal(mode_of("shared"), 0664);
}

static void reading_stops_at_the_limit(void)
{
    for (size_t length = 4095; length <= 4097; length++) { /* around the first buffer's size */
        char *expected = lk_region_format(&test_region, "%*s", (int)length, "end"), *text = NULL;
        size_t size = 0;
        write_text("long", expected);
        assert_ok(lk_read_file(&test_region, "long", length, &text, &size));
        assert_int_equal(size, length);
        assert_string_equal(text, expected);
        assert_invalid(lk_read_file(&test_region, "long", length - 1, &text, &size), "too large");
    }
}

static void the_folder_of_a_path(void)
{
    assert_string_equal(lk_path_directory("a/b/c").text, "a/b");
    assert_string_equal(lk_path_directory("/a").text, "/");
    assert_string_equal(lk_path_directory("a").text, ".");
}

int main(void)
{
    enter_temporary_folder();
    TEST(a_draft_appears_only_when_it_is_finished);
    TEST(a_failed_draft_leaves_no_trace);
    TEST(a_place_that_cannot_be_written_is_refused_at_once);
    TEST(a_link_moves_without_harming_its_file);
    TEST(a_replaced_file_keeps_its_mode);
    TEST(two_links_to_one_file_keep_their_own_modes);
    TEST(reading_stops_at_the_limit);
    TEST(the_folder_of_a_path);
    return run_added_tests();
}
