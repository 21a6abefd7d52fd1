/* Job files, and what --set and --data make of them. */
#include "io/fs/file.h"
#include "io/job/job_file.h"
#include "tests/support/documents.h"

#include <unistd.h>

static lk_status read_with(const char *text, const char *setting, lk_tree **job)
{
    assert_ok(lk_make_directories("jobs"));
    write_text("jobs/job.yaml", text);
    return lk_job_read(&test_region, "jobs/job.yaml", NULL, &setting, setting != NULL, job);
}

static void a_setting_replaces_adds_or_removes(void)
{
    static const char *const changes[][3] = {
        {"{a: 1, b: 2}", "a=[3, {c: 4}]", "{a: [3, {c: 4}], b: 2}"},
        {"{a: 1}", "b.c.d=x=y", "{a: 1, b: {c: {d: x=y}}}"},
        {"{a: null}", "a.b=1", "{a: {b: 1}}"},
        {"{a: [1, {b: 2}]}", "a.1.b=3", "{a: [1, {b: 3}]}"},
        {"{a: adam}", "a.lr=0.1", "{a: {type: adam, lr: 0.1}}"},
        {"{a: adam}", "a.type=sgd", "{a: {type: sgd}}"},
        {"{a: 'f:/x'}", "a.rows=0:9", "{a: {source: 'f:/x', rows: 0:9}}"},
        {"{a: ['f:/x']}", "a.rows=0:9", "{a: {source: ['f:/x'], rows: 0:9}}"},
        {"{a: ['f:/x']}", "a.0=1", "{a: [1]}"},
        {"{a: ['f:/x']}", "a.+=1", "{a: ['f:/x', 1]}"},
        {"{a: [1, {name: b}]}", "a.b.c=1", "{a: [1, {name: b, c: 1}]}"},
        {"{a: [{name: b}, {name: b.0}]}", "a.b.0.c=1", "{a: [{name: b}, {name: b.0, c: 1}]}"},
        {"{a: [{name: b}, {name: bc}]}", "a.b=null", "{a: [{name: bc}]}"},
        {"{a: [{name: 1}, 2]}", "a.1=3", "{a: [{name: 1}, 3]}"},
        {"{a: 1, b: 2}", "a=null", "{b: 2}"},
        {"{a: [1, 2]}", "a.0=", "{a: [2]}"},
        {"{a: 1}", "b.c=null", "{a: 1}"},
        {"{a: &x {c: 1}, b: *x}", "a.c=2", "{a: {c: 2}, b: {c: 1}}"},
    };
    for (int i = 0; i < LK_COUNT(changes); i++) {
        lk_tree *job = NULL;
        note_case("--set %s", changes[i][1]);
        assert_ok(read_with(changes[i][0], changes[i][1], &job));
        assert_tree(job, changes[i][2]);
    }
}

static void bad_jobs_and_settings_are_refused(void)
{
    lk_tree *job = NULL;
    assert_invalid(read_with("", NULL, &job), "a job must be a map");
    assert_invalid(read_with("\x89HDF\r\n", NULL, &job), "is an HDF5 file");
    assert_invalid(read_with("a: 1", "a", &job), "--set takes KEY=VALUE");
    assert_invalid(read_with("a: 1", "a..b=1", &job), "words with dots between them");
    assert_invalid(read_with("a: 1", "a=[", &job), "--set a: not valid YAML");
    assert_invalid(read_with("a: [1, 2]", "a.2=1", &job), "not a position from 0 to 1");
    assert_invalid(read_with("a: [{name: b}]", "a.bc.d=1", &job), "nor the 'name' of an item");
    assert_invalid(lk_job_read(&test_region, "absent.yaml", NULL, NULL, 0, &job),
                   "cannot open absent");
}

static void paths_are_relative_to_where_they_were_written(void)
{
    lk_path here;
    lk_tree *job = NULL;
    assert_non_null(getcwd(here.text, sizeof here.text));
    assert_ok(
        read_with("data: {train: {x: 'a.h5:/x', y: '/b.h5:/y'}}", "data.train.z=c.h5:/z", &job));
    assert_tree(lk_tree_get(lk_tree_get(job, "data"), "train"),
                lk_region_format(&test_region,
                                 "{x: '%s/jobs/a.h5:/x', y: '/b.h5:/y', z: '%s/c.h5:/z'}",
                                 here.text, here.text));
}

static void a_split_takes_each_field_once(void)
{
    const char *fields[] = {"x=/a.h5:/x", "y={source: '/a.h5:/y'}", "x=/b.h5:/x"};
    lk_tree *split = NULL;
    assert_ok(lk_job_read_split(&test_region, fields, 2, &split));
    assert_tree(split, "{x: '/a.h5:/x', y: {source: '/a.h5:/y'}}");
    assert_invalid(lk_job_read_split(&test_region, fields, 3, &split), "given twice");
}

int main(void)
{
    enter_temporary_folder();
    TEST(a_setting_replaces_adds_or_removes);
    TEST(bad_jobs_and_settings_are_refused);
    TEST(paths_are_relative_to_where_they_were_written);
    TEST(a_split_takes_each_field_once);
    return run_added_tests();
}
