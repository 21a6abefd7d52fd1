#include "launch/datasets.h"

#include "launch/table.h"

enum { PATH_WIDTH = 24, SHAPE_WIDTH = 20, MOST_NAMES = 24 };

static void put_padded(const char *text, int column_width)
{
    int width = put_text(stdout, text);
    printf("%*s", 2 + (width < column_width ? column_width - width : 0), "");
}

static void put_names(const char *before, lk_names names)
{
    for (int i = 0; i < names.count && i <= MOST_NAMES; i++) {
        fputs(i ? ", " : before, stdout);
        put_text(stdout, i < MOST_NAMES ? names.items[i] : "...");
    }
}

static void print_dataset(void *context, const lk_dataset_summary *d)
{
    (void)context;
    put_padded(d->path, PATH_WIDTH);
    put_padded(shape_cell(d->shape, d->rank).text, SHAPE_WIDTH);
    printf("%-6s  %7s  %s%s", d->type, amount_cell((double)d->stored_bytes, "B").text,
           d->chunk ? "chunks of " : d->layout, d->chunk ? shape_cell(d->chunk, d->rank).text : "");
    put_names(", ", d->filters);
    put_names("\n    columns: ", d->columns);
    for (int i = 0; i < d->class_count; i++) {
        const char *column = d->classes[i].column;
        fputs(column ? "\n    classes of " : "\n    classes", stdout);
        put_text(stdout, column ? column : "");
        put_names(": ", d->classes[i].names);
    }
    put_names("\n    ", (lk_names){&d->problem, d->problem != NULL});
    putchar('\n');
}

lk_status list_datasets(const char *data)
{
    return lk_summarize_data(data, print_dataset, NULL);
}
