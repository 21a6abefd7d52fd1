#include "launch/arguments.h"

#include "lockstep/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define IN(command) (1U << (command))
#define EVERYWHERE (~0U)

const command_row command_rows[COMMAND_COUNT] = {
    [TRAIN] = {"train", "JOB", "Train a job, or continue its run",
               "mpirun -n 4 lockstep train job.yaml --set train.optimizer.lr=0.01", 1, 1},
    [EVAL] = {"eval", "CHECKPOINT", "Measure the loss and the metrics",
              "lockstep eval runs/job/best.h5 --json", 1, 1},
    [PREDICT] = {"predict", "CHECKPOINT --output FILE",
                 "Write the model's outputs to HDF5, netCDF or CSV",
                 "lockstep predict runs/job/best.h5 --data new.csv --output out.csv", 1, 1},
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

const flag_row flag_rows[FLAG_COUNT] = {
    [OUT] = {"--out", "DIR", IN(TRAIN), .help = "the run directory (runs/ and the job's name)"},
    [INIT] = {"--init", "FILE", IN(TRAIN),
              .help = "start from the parameters in an HDF5 or safetensors file"},
    [INIT_PARTIAL] = {"--init-partial", NULL, IN(TRAIN), .help = "allow that file to lack some"},
    [INIT_UNUSED] = {"--init-unused", "NAME", IN(TRAIN),
                     .help = "allow a tensor or module there that the model lacks; repeatable"},
    [RESUME] = {"--resume", "CHECKPOINT", IN(TRAIN),
                .help = "start a new directory from a checkpoint's whole state"},
    [SET] = {"--set", "KEY=VALUE", IN(TRAIN) | IN(SUMMARY) | IN(EVAL) | IN(PREDICT),
             .help = "replace a key of the job, or remove it with null; repeatable"},
    [STOP_AT_STEP] = {"--stop-at-step", "N", IN(TRAIN), .help = "save and stop after this step",
                      .max = LLONG_MAX},
    [TIME_LIMIT] = {"--time-limit", "DURATION", IN(TRAIN),
                    .help = "save and stop within this time, such as 1h30m or 1:30:00"},
    [PROFILE] = {"--profile", NULL, IN(TRAIN),
                 .help = "time each op, and end with a table of them"},
    [TRACE] = {"--trace", "FILE", IN(TRAIN), .help = "write a timeline of all ranks, for Perfetto"},
    [OUTPUT] = {"--output", "FILE", IN(PREDICT) | IN(EXPORT) | IN(REPORT),
                .help = "the file to write", .required = true},
    [DATA] = {"--data", "[FIELD=]SOURCE", IN(EVAL) | IN(PREDICT),
              .help = "read this CSV file or dataset, not the validation set; repeatable"},
    [SPLIT] = {"--split", "train|validation|test", IN(EVAL) | IN(PREDICT),
               .help = "read this split of the job (validation)"},
    [TILE] = {"--tile", "SIZE[xSIZE]...", IN(EVAL) | IN(PREDICT),
              .help = "cover each whole example with tiles of this size"},
    [OVERLAP] = {"--overlap", "SIZE[xSIZE]...", IN(EVAL) | IN(PREDICT),
                 .help = "of neighbouring tiles (up to a quarter of a tile)"},
    [LAYER] = {"--layer", "NAME", IN(PREDICT) | IN(EXPORT),
               .help = "write this layer's output as well; repeatable"},
    [JSON] = {"--json", NULL, IN(EVAL) | IN(SUMMARY), .help = "print one JSON object"},
    [RANKS] = {"--ranks", "N", IN(SUMMARY),
               .help = "estimate for a launch of so many (as launched)", .min = 1, .max = 1 << 20},
    [PER_EXAMPLE] = {"--per-example", "FILE", IN(EVAL),
                     .help = "write each example's loss to HDF5 or CSV"},
    [TO] = {"--to", "FILE:/PATH", IN(IMPORT), .help = "the dataset or group to create",
            .required = true},
    [REPLACE] = {"--replace", NULL, IN(IMPORT), .help = "redo an import that the file has already"},
    [COLUMN] = {"--column", "NAME", IN(IMPORT),
                .help = "csv: take only the columns that are named so; repeatable"},
    [SKIP] = {"--skip", "NAME", IN(IMPORT), .help = "csv: leave out this column; repeatable"},
    [ID] = {"--id", "NAME", IN(IMPORT),
            .help = "csv: keep this column as text, for predict to copy"},
    [LABEL] = {"--label", "NAME", IN(IMPORT), .help = "csv: this column holds classes; repeatable"},
    [HEADER] = {"--header", "LINE|none", IN(IMPORT),
                .help = "csv: where the names are (found out)"},
    [DELIMITER] = {"--delimiter", "CHAR|tab", IN(IMPORT), .help = "csv: between cells (found out)"},
    [DECIMAL] = {"--decimal", ".|,", IN(IMPORT), .help = "csv: the decimal mark (found out)"},
    [ENCODING] = {"--encoding", "NAME", IN(IMPORT),
                  .help = "csv: of a file without a byte order mark (UTF-8)"},
    [FILL] = {"--fill", "COLUMN=VALUE", IN(IMPORT),
              .help = "csv: for missing cells; `previous` is the one above; repeatable"},
    [DROP_MISSING] = {"--drop-missing", NULL, IN(IMPORT),
                      .help = "csv: leave out the rows that still lack a value"},
    [MISSING] = {"--missing", "TEXT", IN(IMPORT),
                 .help = "csv: this marks a missing cell too; repeatable"},
    [NOT_MISSING] = {"--not-missing", "WORD", IN(IMPORT),
                     .help = "csv: this word, such as NA, is a value; repeatable"},
    [TOTALS] = {"--totals", "skip|keep", IN(IMPORT),
                .help = "csv: for rows that may be totals (found out)"},
    [SIZE] = {"--size", "HEIGHTxWIDTH", IN(IMPORT), .help = "images: resize them all"},
    [CHANNELS] = {"--channels", "N", IN(IMPORT), .help = "images: 1 or 3 (3 if any has colour)",
                  .min = 1, .max = 3},
    [DEPTH] = {"--depth", "N", IN(IMPORT), .help = "images: 8 or 16 bits (16 if any has them)",
               .min = 8, .max = 16},
    [BACKGROUND] = {"--background", "white|black|none", IN(IMPORT),
                    .help = "images: behind transparent pixels (white)"},
    [EXCLUDE] = {"--exclude", "PATTERN", IN(IMPORT),
                 .help = "images: leave out such files and directories; repeatable"},
    [DEVICE] = {"--device", "auto|cpu|cuda", EVERYWHERE, .help = "where to compute (auto)"},
    [THREADS] = {"--threads", "N", EVERYWHERE, .help = "for each rank (its share of the cores)",
                 .min = 1, .max = 1024},
    [QUIET] = {"--quiet", NULL, EVERYWHERE, .help = "print only results, warnings and errors"},
    [HELP] = {"--help", NULL, EVERYWHERE, .help = "print this help"},
    [VERSION] = {"--version", NULL, EVERYWHERE, .help = "print the version"},
};

#define FAULT(args, ...) (snprintf((args)->error, sizeof(args)->error, __VA_ARGS__), false)

bool flag_belongs(const flag_row *flag, command_id command)
{
    return flag->commands & IN(command);
}

choices choices_in(const char *text)
{
    choices found = {.exhaustive = true};
    do {
        int length = (int)strcspn(text, "| ");
        if (length == 0 || *text == '[' || isupper((unsigned char)*text))
            found.exhaustive = false;
        else
            snprintf(found.items[found.count++], sizeof *found.items, "%.*s", length, text);
        text += length;
    } while (*text++ == '|');
    return found;
}

void print_help(FILE *stream, command_id command)
{
    if (command == COMMAND_COUNT) {
        fputs("Usage: lockstep COMMAND ...\n\nData-parallel training of neural networks, alone or "
              "under mpirun.\n\n",
              stream);
        for (int i = 0; i < COMMAND_COUNT; i++)
            fprintf(stream, "  %-9s %s\n", command_rows[i].name, command_rows[i].summary);
        fputs("\n`lockstep COMMAND --help` has a command's flags and an example.\n"
              "`lockstep --version` has the version, and `man lockstep` the manual.\n",
              stream);
        return;
    }
    const command_row *c = &command_rows[command];
    fprintf(stream, "Usage: lockstep %s %s%s[FLAG]...\n\n%s.\n\n", c->name, c->operands,
            *c->operands ? " " : "", c->summary);
    for (const flag_row *f = flag_rows; f < flag_rows + FLAG_COUNT; f++)
        if (flag_belongs(f, command))
            fprintf(stream, "  %s %-*s %s\n", f->name, 23 - (int)strlen(f->name),
                    f->value ? f->value : "", f->help);
    fprintf(stream, "\nExample: %s\n", c->example);
}

const char *flag_value(const arguments *args, flag_id flag)
{
    const lk_names *values = &args->flags[flag];
    return values->count ? values->items[values->count - 1] : NULL;
}

long long flag_number(const arguments *args, flag_id flag)
{
    const char *value = flag_value(args, flag);
    return value ? strtoll(value, NULL, 10) : 0;
}

lk_shape flag_sizes(const arguments *args, flag_id flag)
{
    lk_shape sizes = {0};
    char *end = NULL;
    for (const char *text = flag_value(args, flag); text; text = *end ? end + 1 : NULL) {
        long long size = strtoll(text, &end, 10);
        if (!isdigit((unsigned char)*text) || !strchr("x,", *end) || size > INT_MAX ||
            sizes.rank == LK_MAX_RANK)
            return (lk_shape){0};
        sizes.dims[sizes.rank++] = size;
    }
    return sizes;
}

static const double unit_seconds[] = {86400, 3600, 60, 1};

/* [DAYS-]HOURS:MINUTES:SECONDS. Slurm's shorter forms are too easily misread: 1:30 is 90 s. */
static double slurm_seconds(const char *text)
{
    double seconds = 0;
    for (int part = strchr(text, '-') ? 0 : 1; part < 4; part++) {
        char *end = NULL;
        double number = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789") || *end != "-::"[part])
            return 0;
        seconds += number * unit_seconds[part];
        text = end + 1;
    }
    return seconds;
}

/* That, or numbers with the units d, h, m and s, in that order; 0 for anything else. */
double flag_seconds(const arguments *args, flag_id flag)
{
    static const char units[] = "dhms";
    const char *text = flag_value(args, flag), *unit = units;
    if (text && strchr(text, ':'))
        return slurm_seconds(text);
    double seconds = 0;
    for (char *end = NULL; text && *text; text = end + 1, unit++) {
        double number = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789.") || !*end ||
            !(unit = strchr(unit, *end)))
            return 0;
        seconds += number * unit_seconds[unit - units];
    }
    return seconds;
}

static bool add_value(arguments *args, lk_names *list, const char *word)
{
    const char **items = realloc((void *)list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return FAULT(args, "out of memory");
    items[list->count++] = word;
    list->items = items;
    return true;
}

static bool check_number(arguments *args, const flag_row *f, const char *value)
{
    char *end = NULL;
    errno = 0;
    long long number = strtoll(value, &end, 10);
    if (end == value || *end || errno || number < f->min)
        return FAULT(args, "%s takes a whole number from %lld up, not '%s'", f->name, f->min,
                     value);
    return number <= f->max || FAULT(args, "%s takes at most %lld, not %s", f->name, f->max, value);
}

/* The name that a wrong word stands for, or NULL: one that it shortens, that is spelt much
 * like it, or that it lengthens. Dashes in front do not count. */
static const char *meant_by(const char *word, const char *const *names, int count)
{
    word += strspn(word, "-");
    word = strcasecmp(word, "gpu") == 0 ? "cuda" : word; /* or it would be taken for cpu */
    const char *bare[FLAG_COUNT] = {0};
    for (int i = 0; i < count; i++) {
        bare[i] = names[i] + strspn(names[i], "-");
        if (*word && strncasecmp(bare[i], word, strlen(word)) == 0)
            return names[i];
    }
    int nearest = lk_nearest_word(word, bare, count);
    for (int i = 0; i < count && nearest < 0; i++)
        if (strncasecmp(bare[i], word, strlen(bare[i])) == 0)
            nearest = i;
    return nearest < 0 ? NULL : names[nearest];
}

static bool check_choice(arguments *args, const flag_row *f, const char *value)
{
    choices allowed = choices_in(f->value);
    const char *names[FLAG_COUNT];
    if (!allowed.exhaustive)
        return true;
    for (int i = 0; i < allowed.count; i++) {
        names[i] = allowed.items[i];
        if (strcmp(names[i], value) == 0)
            return true;
    }
    const char *meant = meant_by(value, names, allowed.count);
    return meant ? FAULT(args, "%s cannot be '%s'; did you mean '%s'?", f->name, value, meant)
                 : FAULT(args, "%s takes %s, not '%s'", f->name, f->value, value);
}

/* `known` is the flag of that name, if another command has one. */
static bool refuse_flag(arguments *args, const char *word, const flag_row *known)
{
    if (known && args->command == COMMAND_COUNT)
        return FAULT(args, "%s must come after a command; see `lockstep --help`", word);
    const char *command =
        args->command == COMMAND_COUNT ? "COMMAND" : command_rows[args->command].name;
    const char *names[FLAG_COUNT];
    int count = 0;
    for (const flag_row *f = flag_rows; f < flag_rows + FLAG_COUNT; f++)
        if (flag_belongs(f, args->command))
            names[count++] = f->name;
    const char *meant = meant_by(word, names, count);
    char fault[256];
    if (known)
        snprintf(fault, sizeof fault, "%s takes no %s", command, word);
    else
        snprintf(fault, sizeof fault, "unknown flag %s", word);
    return meant ? FAULT(args, "%s; did you mean %s?", fault, meant)
                 : FAULT(args, "%s; see `lockstep %s --help`", fault, command);
}

/* Takes the flag at **next, and its value from after an = or from the word that follows. */
static bool take_flag(arguments *args, char ***next)
{
    const char *word = strcmp(**next, "-h") == 0 ? "--help" : **next;
    int length = (int)strcspn(word, "=");
    const char *value = word[length] ? word + length + 1 : NULL;
    char name[128];
    snprintf(name, sizeof name, "%.*s", length, word);
    const flag_row *f = NULL;
    for (int i = 0; i < FLAG_COUNT; i++)
        if (strcmp(flag_rows[i].name, name) == 0)
            f = &flag_rows[i];
    if (!f || !flag_belongs(f, args->command))
        return refuse_flag(args, name, f);
    if (!f->value && value)
        return FAULT(args, "%s takes no value", f->name);
    if (f->value && !value && (*next)[1] && strncmp((*next)[1], "--", 2) != 0)
        value = *++*next;
    if (f->value && (!value || !*value))
        return FAULT(args, "%s needs a value: %s", f->name, f->value);
    if (f->value && !(f->max ? check_number : check_choice)(args, f, value))
        return false;
    return add_value(args, &args->flags[f - flag_rows], value ? value : "");
}

static bool take_command(arguments *args, const char *word)
{
    const char *names[COMMAND_COUNT + 2] = {[COMMAND_COUNT] = "--help", "--version"};
    for (args->command = 0; args->command < COMMAND_COUNT; args->command++) {
        names[args->command] = command_rows[args->command].name;
        if (strcmp(word, names[args->command]) == 0)
            return true;
    }
    const char *meant = meant_by(word, names, COMMAND_COUNT + 2);
    return meant ? FAULT(args, "unknown command '%s'; did you mean '%s'?", word, meant)
                 : FAULT(args, "unknown command '%s'; see `lockstep --help`", word);
}

static bool check_complete(arguments *args)
{
    if (args->command == COMMAND_COUNT)
        return FAULT(args, "a command is missing; see `lockstep --help`");
    const command_row *c = &command_rows[args->command];
    const lk_names *given = &args->operands;
    if (given->count > c->most)
        return FAULT(args, "'%s' is one word too many; usage: lockstep %s %s",
                     given->items[c->most], c->name, c->operands);
    if (given->count < c->fewest) {
        bool has_format = given->count > 0 && !strpbrk(*given->items, "./"); /* of import */
        const char *lacking = has_format ? strchr(c->operands, ' ') + 1 : c->operands;
        return FAULT(args, "%.*s is missing; usage: lockstep %s %s", (int)strcspn(lacking, " ."),
                     lacking, c->name, c->operands);
    }
    for (const flag_row *f = flag_rows; f < flag_rows + FLAG_COUNT; f++)
        if (f->required && flag_belongs(f, args->command) && !args->flags[f - flag_rows].count)
            return FAULT(args, "%s is missing: %s; usage: lockstep %s %s", f->name, f->help,
                         c->name, c->operands);
    if (flag_value(args, TIME_LIMIT) && flag_seconds(args, TIME_LIMIT) == 0)
        return FAULT(
            args,
            "--time-limit takes a time such as 90s, 45m, 1h30m, 01:30:00 or 1-00:00:00, not '%s'",
            flag_value(args, TIME_LIMIT));
    for (flag_id flag = TILE; flag <= OVERLAP; flag++)
        if (flag_value(args, flag) && flag_sizes(args, flag).rank == 0)
            return FAULT(args, "%s takes a size such as 64 or 64x64x32, not '%s'",
                         flag_rows[flag].name, flag_value(args, flag));
    flag_id dependent = flag_value(args, INIT_PARTIAL) ? INIT_PARTIAL : INIT_UNUSED;
    return !flag_value(args, dependent) || flag_value(args, INIT) ||
           FAULT(args, "%s needs --init", flag_rows[dependent].name);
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
            taken = add_value(args, &args->operands, *next);
        if (!taken)
            return false;
    }
    return flag_value(args, HELP) || flag_value(args, VERSION) || check_complete(args);
}

void free_arguments(arguments *args)
{
    free((void *)args->operands.items);
    for (int f = 0; f < FLAG_COUNT; f++)
        free((void *)args->flags[f].items);
}
