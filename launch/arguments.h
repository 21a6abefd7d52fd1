/* The command line. */
#ifndef LK_LAUNCH_ARGUMENTS_H
#define LK_LAUNCH_ARGUMENTS_H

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
    RESUME,
    SET,
    STOP_AT_STEP,
    TIME_LIMIT,
    PROFILE,
    TRACE,
    OUTPUT,
    DATA,
    LAYER,
    JSON,
    RANKS,
    PER_EXAMPLE,
    TO,
    COLUMN,
    LABEL,
    HEADER,
    DELIMITER,
    DECIMAL,
    ENCODING,
    SIZE,
    CHANNELS,
    DEVICE,
    THREADS,
    QUIET,
    HELP,
    VERSION,
    FLAG_COUNT
} flag_id;

typedef struct words {
    const char **items;
    int count;
} words;

typedef struct arguments {
    command_id command; /* COMMAND_COUNT if there is none */
    words operands;
    words flags[FLAG_COUNT]; /* the values of each, in order */
    char error[512];
} arguments;

/* False on a fault, which `error` then describes. The arguments must be freed either way. */
bool parse_arguments(int argc, char **argv, arguments *args);
void free_arguments(arguments *args);

/* The flag's last value, or NULL. */
const char *flag_value(const arguments *args, flag_id flag);
long long flag_number(const arguments *args, flag_id flag);
double flag_seconds(const arguments *args, flag_id flag);

void print_help(FILE *stream, command_id command);

#endif
