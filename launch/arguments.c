#include "launch/arguments.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define IN(command) (1U << (command))
#define EVERYWHERE (~0U)

static const struct command {
    const char *name, *operands, *summary, *example;
    int fewest, most; /* operands */
} commands[COMMAND_COUNT] = {
    [TRAIN] = {"train", "JOB", "Train a job, or continue its run",
               "mpirun -n 4 lockstep train job.yaml --set train.optimizer.lr=0.01", 1, 1},
    [EVAL] = {"eval", "CHECKPOINT", "Measure the loss and the metrics",
              "lockstep eval runs/job/best.h5 --json", 1, 1},
    [PREDICT] = {"predict", "CHECKPOINT --output FILE", "Write the model's outputs to an HDF5 file",
                 "lockstep predict runs/job/best.h5 --data image=new.h5:/images --output out.h5", 1,
                 1},
    [SUMMARY] = {"summary", "JOB|CHECKPOINT|DATA",
                 "Describe a model's layers and memory, or a file's datasets",
                 "lockstep summary job.yaml --ranks 8", 1, 1},
    [IMPORT] = {"import", "idx|npy|csv|text|images SOURCE... --to FILE:/PATH",
                "Copy data of another format into an HDF5 file",
                "lockstep import images pets/train --size 64x64 --to pets.h5:/train", 2, INT_MAX},
    [EXPORT] = {"export", "CHECKPOINT --output FILE.safetensors|FILE.onnx",
                "Write a model for other programs",
                "lockstep export runs/job/best.h5 --output model.onnx", 1, 1},
    [REPORT] = {"report", "DIR... --output FILE.html", "Draw one run or several on a web page",
                "lockstep report runs/small runs/large --output report.html", 1, INT_MAX},
    [DOCTOR] = {"doctor", "", "Report libraries, cores and GPUs, and try a sum over the ranks",
                "mpirun -n 4 lockstep doctor", 0, 0},
};

static const struct flag {
    const char *name, *value; /* a value called N is a whole number */
    unsigned commands;
    const char *help;
    bool required;
    long long min, max;
} flags[FLAG_COUNT] = {
    [OUT] = {"--out", "DIR", IN(TRAIN), .help = "the run's folder (runs/ and the job's name)"},
    [INIT] = {"--init", "FILE", IN(TRAIN),
              .help = "start from the parameters in an HDF5 or safetensors file"},
    [INIT_PARTIAL] = {"--init-partial", NULL, IN(TRAIN), .help = "allow that file to lack some"},
    [RESUME] = {"--resume", "CHECKPOINT", IN(TRAIN),
                .help = "start a new folder from a checkpoint's whole state"},
    [SET] = {"--set", "KEY=VALUE", IN(TRAIN) | IN(SUMMARY),
             .help = "replace a key of the job, or remove it with null"},
    [STOP_AT_STEP] = {"--stop-at-step", "N", IN(TRAIN), .help = "save and stop after this step",
                      .max = LLONG_MAX},
    [TIME_LIMIT] = {"--time-limit", "DURATION", IN(TRAIN),
                    .help = "save and stop within this time, such as 1h30m"},
    [PROFILE] = {"--profile", NULL, IN(TRAIN),
                 .help = "time each op, and end with a table of them"},
    [TRACE] = {"--trace", "FILE", IN(TRAIN), .help = "write a timeline of all ranks, for Perfetto"},
    [OUTPUT] = {"--output", "FILE", IN(PREDICT) | IN(EXPORT) | IN(REPORT),
                .help = "the file to write", .required = true},
    [DATA] = {"--data", "FIELD=SOURCE", IN(EVAL) | IN(PREDICT),
              .help = "read this, not the job's validation set"},
    [LAYER] = {"--layer", "NAME", IN(PREDICT) | IN(EXPORT),
               .help = "write this layer's output as well"},
    [JSON] = {"--json", NULL, IN(EVAL) | IN(SUMMARY), .help = "print one JSON object"},
    [RANKS] = {"--ranks", "N", IN(SUMMARY),
               .help = "give the memory for a launch of so many (as launched)", .min = 1,
               .max = 1 << 20},
    [PER_EXAMPLE] = {"--per-example", "FILE", IN(EVAL),
                     .help = "write each example's loss to an HDF5 file"},
    [TO] = {"--to", "FILE:/PATH", IN(IMPORT), .help = "the dataset or group to create",
            .required = true},
    [COLUMN] = {"--column", "NAME", IN(IMPORT),
                .help = "csv: take only the columns that are named so"},
    [LABEL] = {"--label", "NAME", IN(IMPORT), .help = "csv: this column holds classes"},
    [HEADER] = {"--header", "LINE|none", IN(IMPORT),
                .help = "csv: where the names are (found out)"},
    [DELIMITER] = {"--delimiter", "CHAR|tab", IN(IMPORT), .help = "csv: between cells (found out)"},
    [DECIMAL] = {"--decimal", ".|,", IN(IMPORT), .help = "csv: the decimal mark (found out)"},
    [ENCODING] = {"--encoding", "NAME", IN(IMPORT),
                  .help = "csv: of a file without a byte order mark (UTF-8)"},
    [SIZE] = {"--size", "HEIGHTxWIDTH", IN(IMPORT), .help = "images: resize them all"},
    [CHANNELS] = {"--channels", "N", IN(IMPORT), .help = "images: 1 or 3 (3 if any has colour)",
                  .min = 1, .max = 3},
    [DEVICE] = {"--device", "auto|cpu|cuda", EVERYWHERE, .help = "where to compute (auto)"},
    [THREADS] = {"--threads", "N", EVERYWHERE, .help = "for each rank (its share of the cores)",
                 .min = 1, .max = 1024},
    [QUIET] = {"--quiet", NULL, EVERYWHERE, .help = "print only results and errors"},
    [HELP] = {"--help", NULL, EVERYWHERE, .help = "print this help"},
    [VERSION] = {"--version", NULL, EVERYWHERE, .help = "print the version"},
};

#define FAULT(args, ...) (snprintf((args)->error, sizeof(args)->error, __VA_ARGS__), false)

void print_help(FILE *stream, command_id command)
{
    if (command == COMMAND_COUNT) {
        fputs("Usage: lockstep COMMAND ...\n\nData-parallel training of neural networks, alone or "
              "under mpirun.\n\n",
              stream);
        for (int i = 0; i < COMMAND_COUNT; i++)
            fprintf(stream, "  %-9s %s\n", commands[i].name, commands[i].summary);
        fputs("\n`lockstep COMMAND --help` lists a command's flags.\n", stream);
        return;
    }
    const struct command *c = &commands[command];
    fprintf(stream, "Usage: lockstep %s %s [FLAG]...\n\n%s.\n\n", c->name, c->operands, c->summary);
    for (const struct flag *f = flags; f < flags + FLAG_COUNT; f++)
        if (f->commands & IN(command))
            fprintf(stream, "  %s %-*s %s\n", f->name, 23 - (int)strlen(f->name),
                    f->value ? f->value : "", f->help);
    fprintf(stream, "\nExample: %s\n", c->example);
}

const char *flag_value(const arguments *args, flag_id flag)
{
    const words *values = &args->flags[flag];
    return values->count ? values->items[values->count - 1] : NULL;
}

long long flag_number(const arguments *args, flag_id flag)
{
    const char *value = flag_value(args, flag);
    return value ? strtoll(value, NULL, 10) : 0;
}

/* Numbers with the units d, h, m and s, in that order; 0 for anything else. */
double flag_seconds(const arguments *args, flag_id flag)
{
    static const char units[] = "dhms";
    static const double lengths[] = {86400, 3600, 60, 1};
    const char *text = flag_value(args, flag), *unit = units;
    double seconds = 0;
    for (char *end = NULL; text && *text; text = end + 1, unit++) {
        double number = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789.") || !*end ||
            !(unit = strchr(unit, *end)))
            return 0;
        seconds += number * lengths[unit - units];
    }
    return seconds;
}

static bool add_word(arguments *args, words *list, const char *word)
{
    const char **items = realloc(list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return FAULT(args, "out of memory");
    items[list->count++] = word;
    list->items = items;
    return true;
}

static bool check_number(arguments *args, const struct flag *f, const char *value)
{
    char *end = NULL;
    errno = 0;
    long long number = strtoll(value, &end, 10);
    if (end == value || *end || errno || number < f->min)
        return FAULT(args, "%s takes a whole number from %lld up, not '%s'", f->name, f->min,
                     value);
    return number <= f->max || FAULT(args, "%s takes at most %lld, not %s", f->name, f->max, value);
}

/* Takes the flag at **next, and its value from after an = or from the word that follows. */
static bool take_flag(arguments *args, char ***next)
{
    const char *word = strcmp(**next, "-h") == 0 ? "--help" : **next;
    size_t length = strcspn(word, "=");
    const char *value = word[length] ? word + length + 1 : NULL;
    const struct flag *f = flags;
    while (f < flags + FLAG_COUNT && (strncmp(f->name, word, length) != 0 || f->name[length]))
        f++;
    const char *command = args->command == COMMAND_COUNT ? "COMMAND" : commands[args->command].name;
    if (f == flags + FLAG_COUNT || !(f->commands & IN(args->command)))
        return FAULT(args, "unknown flag %.*s; see `lockstep %s --help`", (int)length, word,
                     command);
    if (!f->value && value)
        return FAULT(args, "%s takes no value", f->name);
    if (f->value && !value && (*next)[1] && strncmp((*next)[1], "--", 2) != 0)
        value = *++*next;
    if (f->value && (!value || !*value))
        return FAULT(args, "%s needs a value: %s", f->name, f->value);
    return (!f->max || !value || check_number(args, f, value)) &&
           add_word(args, &args->flags[f - flags], value ? value : "");
}

static bool take_command(arguments *args, const char *word)
{
    for (args->command = 0; args->command < COMMAND_COUNT; args->command++)
        if (strcmp(word, commands[args->command].name) == 0)
            return true;
    return FAULT(args, "unknown command '%s'; see `lockstep --help`", word);
}

static bool check_complete(arguments *args)
{
    if (args->command == COMMAND_COUNT)
        return FAULT(args, "a command is missing; see `lockstep --help`");
    const struct command *c = &commands[args->command];
    bool complete = args->operands.count >= c->fewest && args->operands.count <= c->most;
    for (int f = 0; f < FLAG_COUNT; f++)
        complete &= !flags[f].required || !(flags[f].commands & IN(args->command)) ||
                    args->flags[f].count > 0;
    if (!complete)
        return FAULT(args, "usage: lockstep %s %s", c->name, c->operands);
    if (flag_value(args, TIME_LIMIT) && flag_seconds(args, TIME_LIMIT) == 0)
        return FAULT(args, "--time-limit takes a time such as 90s, 45m or 1h30m, not '%s'",
                     flag_value(args, TIME_LIMIT));
    return !flag_value(args, INIT_PARTIAL) || flag_value(args, INIT) ||
           FAULT(args, "--init-partial needs --init");
}

bool parse_arguments(int argc, char **argv, arguments *args)
{
    *args = (arguments){.command = COMMAND_COUNT};
    bool only_operands = false;
    for (char **next = argv + 1; next < argv + argc; next++) {
        bool taken = true;
        if (!only_operands && strcmp(*next, "--") == 0)
            only_operands = true;
        else if (!only_operands && (*next)[0] == '-' && (*next)[1])
            taken = take_flag(args, &next);
        else if (args->command == COMMAND_COUNT)
            taken = take_command(args, *next);
        else
            taken = add_word(args, &args->operands, *next);
        if (!taken)
            return false;
    }
    return flag_value(args, HELP) || flag_value(args, VERSION) || check_complete(args);
}

void free_arguments(arguments *args)
{
    free(args->operands.items);
    for (int f = 0; f < FLAG_COUNT; f++)
        free(args->flags[f].items);
}
