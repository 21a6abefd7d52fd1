#include "launch/scores.h"

#include "launch/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_ROWS = 100, MOST_CLASSES = 32, COMMONEST = 10 };

static cell value_cell(double value)
{
    return isnan(value) ? cell_of("nan") : cell_of("%.6g", value);
}

/* Weights make counts real. */
static cell count_cell(double count)
{
    return count == floor(count) ? cell_of("%.0f", count) : value_cell(count);
}

static cell fraction_cell(double part, double whole)
{
    return whole > 0 ? cell_of("%.3f", part / whole) : cell_of("-");
}

static cell class_cell(lk_names classes, int64_t number)
{
    return number < classes.count ? cell_of("%" PRId64 " %s", number, classes.items[number])
                                  : cell_of("%" PRId64, number);
}

static cell overview_cell(const void *context, int64_t row, int column)
{
    const lk_scores *scores = context;
    for (const lk_score *s = scores->values; row > 0; s++)
        if (is_number(s) && --row == 0)
            return column ? value_cell(s->value) : cell_of("%s", s->name);
    return column ? cell_of("%" PRId64, scores->examples) : cell_of("examples");
}

static void print_listing(table t, int64_t items)
{
    t.rows = 1 + (items < MOST_ROWS ? items : MOST_ROWS);
    print_table(&t);
    if (items > MOST_ROWS)
        printf("and %" PRId64 " more, which --json gives\n", items - MOST_ROWS);
}

/* The metrics that have a value for each of the same classes or columns stand side by side. */
typedef struct breakdown {
    const lk_score *members[MOST_TABLE_COLUMNS - 1];
    int count;
    lk_names classes;
} breakdown;

static cell breakdown_cell(const void *context, int64_t row, int column)
{
    const breakdown *b = context;
    const char *suffix = b->members[0]->suffix, *noun = strrchr(suffix, '_');
    if (column == 0)
        return row ? class_cell(b->classes, row - 1) : cell_of("%s", noun ? noun + 1 : suffix);
    const lk_score *s = b->members[column - 1];
    return row ? value_cell(s->array[row - 1]) : cell_of("%s", s->name);
}

static bool are_alike(const lk_score *a, const lk_score *b)
{
    return b->array && b->dims[0] == a->dims[0] && strcmp(a->suffix, b->suffix) == 0;
}

static void print_breakdown(const lk_scores *scores, const lk_score *first, lk_names classes)
{
    enum { ROOM = MOST_TABLE_COLUMNS - 1 };
    breakdown b = {.members = {first}, .count = 1};
    b.classes = strcmp(first->suffix, "_per_class") == 0 ? classes : (lk_names){0};
    int earlier = 0;
    for (const lk_score *s = scores->values; s < scores->values + scores->count; s++)
        if (are_alike(first, s) && s < first)
            earlier++;
        else if (are_alike(first, s) && s > first && b.count < ROOM)
            b.members[b.count++] = s;
    if (earlier % ROOM != 0) /* it has been shown */
        return;
    putchar('\n');
    print_listing((table){0, 1 + b.count, "lr", true, breakdown_cell, &b}, first->dims[0]);
}

static double sum_of(const double *values, int64_t count, int64_t stride)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i * stride];
    return sum;
}

typedef struct confusion {
    const lk_score *score;
    lk_names classes;
    int64_t commonest[COMMONEST + 1]; /* indices of mistakes */
} confusion;

static cell confusion_cell(const void *context, int64_t row, int column)
{
    const confusion *c = context;
    const lk_score *s = c->score;
    int64_t n = s->dims[0], truth = row - 1, choice = column - 1;
    if (row == 0)
        return column == 0  ? cell_of("true \\ predicted")
               : choice < n ? cell_of("%" PRId64, choice)
                            : cell_of("recall");
    if (column == 0)
        return truth < n ? class_cell(c->classes, truth) : cell_of("precision");
    if (truth < n && choice < n)
        return count_cell(s->array[truth * n + choice]);
    if (truth < n)
        return fraction_cell(s->array[truth * (n + 1)], sum_of(s->array + truth * n, n, 1));
    return choice < n ? fraction_cell(s->array[choice * (n + 1)], sum_of(s->array + choice, n, n))
                      : (cell){""};
}

static cell binary_confusion_cell(const void *context, int64_t row, int column)
{
    static const char *const headings[] = {"output", "true no", "false yes", "false no",
                                           "true yes"};
    const lk_score *s = context;
    if (row == 0)
        return cell_of("%s", headings[column]);
    return column ? count_cell(s->array[4 * (row - 1) + column - 1]) : cell_of("%" PRId64, row - 1);
}

static cell mistake_cell(const void *context, int64_t row, int column)
{
    static const char *const headings[] = {"true", "predicted", "count"};
    const confusion *c = context;
    if (row == 0)
        return cell_of("%s", headings[column]);
    int64_t at = c->commonest[row - 1], n = c->score->dims[0];
    return column < 2 ? class_cell(c->classes, column ? at % n : at / n)
                      : count_cell(c->score->array[at]);
}

static void print_commonest_mistakes(confusion *c)
{
    const lk_score *s = c->score;
    int64_t n = s->dims[0], count = 0;
    for (int64_t at = 0; at < n * n; at++) {
        if (at / n == at % n || !(s->array[at] > 0))
            continue;
        int64_t index = count;
        for (; index > 0 && s->array[c->commonest[index - 1]] < s->array[at]; index--)
            c->commonest[index] = c->commonest[index - 1];
        c->commonest[index] = at;
        count += count < COMMONEST;
    }
    printf(": the commonest mistakes among %" PRId64 " classes; --json gives all\n", n);
    print_table(&(table){1 + count, 3, "llr", true, mistake_cell, c});
}

static void print_array(const lk_score *s, lk_names classes)
{
    confusion c = {s, .classes = classes};
    bool is_square = s->rank > 1 && s->dims[s->rank - 1] == s->dims[s->rank - 2];
    putchar('\n');
    put_text(stdout, s->name);
    if (is_square && s->rank == 2 && s->dims[0] > MOST_CLASSES) {
        print_commonest_mistakes(&c);
    } else if (is_square && s->rank == 2) {
        putchar('\n');
        print_table(&(table){2 + s->dims[0], 2 + (int)s->dims[0], "lr", true, confusion_cell, &c});
    } else if (is_square && s->dims[2] == 2) {
        putchar('\n');
        print_listing((table){0, 5, "lr", true, binary_confusion_cell, s}, s->dims[0]);
    } else {
        printf(": %s numbers, which --json gives and `lockstep report` draws\n",
               shape_cell(s->dims, s->rank).text);
    }
}

void print_scores(const lk_scores *scores, lk_names classes)
{
    const lk_score *end = scores->values + scores->count;
    int64_t rows = 1;
    for (const lk_score *s = scores->values; s < end; s++)
        rows += is_number(s);
    print_table(&(table){rows, 2, "l", false, overview_cell, scores});
    for (const lk_score *s = scores->values; s < end; s++)
        if (!is_number(s))
            print_array(s, classes);
        else if (s->array && s->dims[0] > 1)
            print_breakdown(scores, s, classes);
}
