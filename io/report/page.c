#include "io/report/page.h"

#include "io/fs/file.h"
#include "io/json/json.h"
#include "io/report/job_keys.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const char lk_page_frame[], lk_page_style[], lk_page_script[];

lk_status lk_page_begin(lk_page *page, const char *path)
{
    lk_atomic_file probe;
    if (!lk_has_extension(path, ".html") && !lk_has_extension(path, ".htm"))
        return lk_fail(LK_INVALID, "a report is a web page, so %s must end in .html", path);
    LK_TRY(lk_atomic_file_begin(&probe, path));
    unlink(probe.path.text);
    *page = (lk_page){path, .runs = json_array(), .heads = json_array()};
    return LK_OK;
}

enum { DIGITS = 7 }; /* no chart shows more, and they would double the file */

typedef enum aspect { MEAN, NON_FINITE, LOW, HIGH, ASPECTS } aspect;

static double aspect_of(const lk_history_bin *bin, aspect which)
{
    if (which == NON_FINITE)
        return (double)bin->non_finite;
    if (bin->count == 0)
        return NAN;
    return which == LOW ? bin->low : which == HIGH ? bin->high : bin->sum / (double)bin->count;
}

static json_t *series_as_json(const lk_split_history *split, const lk_series *s)
{
    static const char *const keys[ASPECTS] = {"mean", "non_finite", "low", "high"};
    json_t *o = json_pack("{so}", "name", lk_json_string(s->name));
    o = lk_json_set(o, "first", lk_json_number(s->first));
    o = lk_json_set(o, "last", lk_json_number(s->last));
    o = lk_json_set(o, "integral", lk_json_number(s->integral));
    for (aspect which = 0; which < (split->lines_per_bin > 1 ? ASPECTS : LOW); which++) {
        json_t *values = json_array();
        for (int64_t i = 0; i * split->lines_per_bin < split->lines; i++)
            values = lk_json_append(values, lk_json_rounded(aspect_of(&s->bins[i], which), DIGITS));
        o = lk_json_set(o, keys[which], values);
    }
    return o;
}

static json_t *split_as_json(const lk_split_history *split)
{
    json_t *all = json_array();
    LK_EACH (s, split->series, split->count)
        all = lk_json_append(all, series_as_json(split, s));
    return all;
}

static json_t *subject_as_json(const lk_subject *s)
{
    return json_pack("{so so so so}", "metric", lk_json_string(s->metric), "input",
                     lk_json_string(s->input), "target", lk_json_string(s->target), "threshold",
                     lk_json_number(s->threshold));
}

lk_status lk_page_add_head(lk_page *page, const lk_head *head, int64_t cells)
{
    json_t *json = NULL;
    LK_TRY(lk_head_as_json(head, cells, &json));
    page->heads = lk_json_append(page->heads, json);
    return LK_OK;
}

void lk_page_add(lk_page *page, const lk_run_report *run)
{
    const lk_history *h = &run->history;
    json_t *subjects = json_array(), *o = json_object();
    LK_EACH (s, run->subjects, run->subject_count)
        subjects = lk_json_append(subjects, subject_as_json(s));
    const char *directory = lk_shorten_path(&page->paths, run->directory);
    o = lk_json_set(o, "directory", directory ? lk_json_string(directory) : NULL);
    o = lk_json_set(o, "damaged_lines", json_integer(h->damaged_lines));
    o = lk_json_set(o, "scored_step", json_integer(h->scored_step));
    o = lk_json_set(o, "evaluated_step", json_integer(run->evaluated_step));
    o = lk_json_set(o, "gaps", lk_json_strings(run->gaps));
    o = lk_json_set(o, "train", split_as_json(&h->train));
    o = lk_json_set(o, "validation", split_as_json(&h->validation));
    o = lk_json_set(o, "scores", lk_json_scores(&h->scores));
    o = lk_json_set(o, "evaluated", lk_json_scores(&run->evaluated));
    o = lk_json_set(o, "evaluated_subject", subject_as_json(&run->evaluated_subject));
    o = lk_json_set(o, "subjects", subjects);
    o = lk_json_set(o, "classes", lk_json_strings(run->classes));
    o = lk_json_set(o, "heads", page->heads);
    page->heads = json_array();
    json_t *summary = lk_json_summary(run->summary);
    o = lk_json_set(o, "summary",
                    run->summary ? lk_set_job_keys(summary, run->summary->job, &page->paths)
                                 : summary);
    page->runs = lk_json_append(page->runs, o);
}

/* Copies the frame up to a mark, and returns what follows that. */
static const char *put_until(FILE *out, const char *frame, const char *mark)
{
    const char *found = strstr(frame, mark);
    fwrite(frame, 1, found - frame, out);
    return found + strlen(mark);
}

static lk_status put_page(FILE *out, const void *runs)
{
    const char *rest = put_until(out, lk_page_frame, "@STYLE@");
    fputs(lk_page_style, out);
    rest = put_until(out, rest, "@RUNS@");
    /* Only a < could end the script element early, and JSON has it only in strings. */
    for (const char *c = runs; *c; c++)
        if (*c == '<')
            fputs("\\u003c", out);
        else
            fputc(*c, out);
    rest = put_until(out, rest, "@SCRIPT@");
    fputs(lk_page_script, out);
    fputs(rest, out);
    return LK_OK;
}

lk_status lk_page_finish(lk_page *page, lk_status status)
{
    char *runs = NULL;
    if (status == LK_OK)
        status = lk_json_format(json_incref(page->runs), JSON_COMPACT | JSON_EMBED, &runs);
    if (status == LK_OK)
        status = lk_write_file(page->path, put_page, runs);
    json_decref(page->runs);
    json_decref(page->heads);
    lk_region_free(&page->paths.region);
    free(runs);
    return status;
}
