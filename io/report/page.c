#include "io/report/page.h"

#include "io/fs/file.h"
#include "io/json/put.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

extern const char lk_page_frame[], lk_page_style[], lk_page_script[];

lk_status lk_page_begin(lk_page *page, const char *path)
{
    const char *dot = strrchr(path, '.');
    lk_atomic_file probe;
    if (!dot || (strcasecmp(dot, ".html") != 0 && strcasecmp(dot, ".htm") != 0))
        return lk_fail(LK_INVALID, "a report is a web page, so %s must end in .html", path);
    LK_TRY(lk_atomic_file_begin(&probe, path));
    unlink(probe.path.text);
    page->path = path;
    page->runs = open_memstream(&page->text, &page->size);
    return page->runs ? LK_OK : lk_fail(LK_NO_MEMORY, "out of memory: cannot begin %s", path);
}

/* No chart shows more digits, and they would double the file. */
static double shortened(double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.7g", value);
    return value == floor(value) ? value : strtod(text, NULL);
}

typedef enum aspect { MEAN, FLAWS, LOW, HIGH, ASPECTS } aspect;

static double aspect_of(const lk_history_bin *cell, aspect which)
{
    if (which == FLAWS)
        return (double)cell->flaws;
    if (cell->count == 0)
        return NAN;
    return which == LOW ? cell->low : which == HIGH ? cell->high : cell->sum / (double)cell->count;
}

static void put_series(FILE *out, const lk_split_history *split, const lk_series *s)
{
    static const char *const keys[ASPECTS] = {"mean", "flaws", "low", "high"};
    lk_json_put_text(out, s == split->series ? "{\"name\": " : ",\n{\"name\": ", s->name);
    lk_json_put_number(out, ", \"first\": ", s->first);
    lk_json_put_number(out, ", \"last\": ", s->last);
    lk_json_put_number(out, ", \"integral\": ", s->integral);
    for (aspect which = 0; which < (split->lines_per_cell > 1 ? ASPECTS : LOW); which++) {
        fprintf(out, ", \"%s\": [", keys[which]);
        for (int64_t i = 0; i * split->lines_per_cell < split->lines; i++)
            lk_json_put_number(out, i ? "," : "", shortened(aspect_of(&s->cells[i], which)));
        fputc(']', out);
    }
    fputc('}', out);
}

static void put_split(FILE *out, const char *name, const lk_split_history *split)
{
    fprintf(out, ",\n\"%s\": [", name);
    for (int i = 0; i < split->count; i++)
        put_series(out, split, &split->series[i]);
    fputc(']', out);
}

static void put_subject(FILE *out, const char *before, const lk_subject *subject)
{
    fputs(before, out);
    lk_json_put_text(out, "{\"metric\": ", subject->metric);
    lk_json_put_text(out, ", \"input\": ", subject->input);
    lk_json_put_text(out, ", \"target\": ", subject->target);
    lk_json_put_number(out, ", \"threshold\": ", subject->threshold);
    fputc('}', out);
}

void lk_page_add(lk_page *page, const lk_run_account *run)
{
    FILE *out = page->runs;
    const lk_history *h = &run->history;
    lk_json_put_text(out, ftello(out) ? ",\n{\"folder\": " : "{\"folder\": ", run->folder);
    fprintf(out,
            ", \"damaged_lines\": %" PRId64 ", \"scored_step\": %" PRId64
            ", \"evaluated_step\": %" PRId64,
            h->damaged_lines, h->scored_step, run->evaluated_step);
    lk_json_put_text(out, ", \"gap\": ", run->gap);
    put_split(out, "train", &h->train);
    put_split(out, "validation", &h->validation);
    lk_json_put_scores(out, ",\n\"scores\": ", &h->scores);
    lk_json_put_scores(out, ",\n\"evaluated\": ", &run->evaluated);
    put_subject(out, ",\n\"evaluated_subject\": ", &run->evaluated_subject);
    fputs(",\n\"subjects\": [", out);
    for (int i = 0; i < run->subject_count; i++)
        put_subject(out, i ? ", " : "", &run->subjects[i]);
    fputs("],\n\"classes\": [", out);
    for (int i = 0; i < run->classes.count; i++)
        lk_json_put_text(out, i ? ", " : "", run->classes.items[i]);
    fprintf(out, "],\n\"summary\": %s", run->summary ? "" : "null");
    lk_summary_print_json(out, run->summary);
    fputc('}', out);
}

/* Copies the frame up to a mark, and returns what follows that. */
static const char *put_until(FILE *out, const char *frame, const char *mark)
{
    const char *found = strstr(frame, mark);
    fwrite(frame, 1, found - frame, out);
    return found + strlen(mark);
}

static void put_page(FILE *out, const char *runs)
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
}

static bool close_text(FILE *stream)
{
    bool is_whole = stream && !ferror(stream);
    return stream && fclose(stream) == 0 && is_whole;
}

static lk_status publish(const char *path, const char *runs)
{
    char *text = NULL;
    size_t size = 0;
    lk_atomic_file draft;
    FILE *out = runs ? open_memstream(&text, &size) : NULL;
    if (out)
        put_page(out, runs);
    lk_status status = close_text(out) && text
                           ? lk_atomic_file_begin(&draft, path)
                           : lk_fail(LK_NO_MEMORY, "out of memory: cannot finish %s", path);
    if (status == LK_OK)
        status = lk_atomic_file_finish(&draft, lk_atomic_file_write(&draft, text, size));
    free(text);
    return status;
}

lk_status lk_page_finish(lk_page *page, lk_status status)
{
    bool is_whole = close_text(page->runs);
    status = status == LK_OK ? publish(page->path, is_whole ? page->text : NULL) : status;
    free(page->text);
    return status;
}
