/* The command line. */
#ifndef LK_LAUNCH_ARGUMENTS_H
#define LK_LAUNCH_ARGUMENTS_H

#include "lockstep/import.h"
#include "lockstep/shape.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum command_id {
    TRAIN,
    EVAL,
    PREDICT,
    SUMMARY,
    IMPORT,
    EXPORT,
    REPORT,
    DOCTOR,
    COMMAND_COUNT
} command_id;

typedef enum flag_id {
    OUT,
    INIT,
    INIT_PARTIAL,
    INIT_UNUSED,
    RESUME,
    SET,
    STOP_AT_STEP,
    TIME_LIMIT,
    PROFILE,
    TRACE,
    OUTPUT,
    DATA,
    SPLIT,
    TILE,
    OVERLAP,
    LAYER,
    JSON,
    RANKS,
    PER_EXAMPLE,
    TO,
    REPLACE,
    COLUMN,
    SKIP,
    ID,
    LABEL,
    HEADER,
    DELIMITER,
    DECIMAL,
    ENCODING,
    FILL,
    DROP_MISSING,
    MISSING,
    NOT_MISSING,
    TOTALS,
    SIZE,
    CHANNELS,
    DEPTH,
    BACKGROUND,
    EXCLUDE,
    DEVICE,
    THREADS,
    QUIET,
    HELP,
    VERSION,
    FLAG_COUNT
} flag_id;

/* The tables from which the parser, --help, the manual page and bash's completion are made. In
 * `operands` and `value`, capitals stand for what the user fills in and bars part alternatives. */
typedef struct command_row {
    const char *name, *operands, *summary, *example;
    int fewest, most; /* operands */
} command_row;

typedef struct flag_row {
    const char *name, *value; /* a value called N is a whole number */
    unsigned commands;
    const char *help;
    bool required;
    long long min, max;
} flag_row;

extern const command_row command_rows[COMMAND_COUNT];
extern const flag_row flag_rows[FLAG_COUNT];

/* Only the flags of every command belong to COMMAND_COUNT. */
bool flag_belongs(const flag_row *flag, command_id command);

/* The alternatives, up to the first space of such a text, that are typed as they stand. */
typedef struct choices {
    char items[8][16];
    int count;
    bool exhaustive; /* there is no other */
} choices;

choices choices_in(const char *text);

typedef struct arguments {
    command_id command; /* COMMAND_COUNT if there is none */
    lk_names operands;
    lk_names flags[FLAG_COUNT]; /* the values of each, in order */
    char error[512];
} arguments;

/* False on a fault, which `error` then describes. The arguments must be freed either way. */
bool parse_arguments(int argc, char **argv, arguments *args);
void free_arguments(arguments *args);

/* The flag's last value, or NULL. */
const char *flag_value(const arguments *args, flag_id flag);
long long flag_number(const arguments *args, flag_id flag);
lk_shape flag_sizes(const arguments *args, flag_id flag); /* no axes if it is absent or malformed */
double flag_seconds(const arguments *args, flag_id flag);

void print_help(FILE *stream, command_id command);

#endif
