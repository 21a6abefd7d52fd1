/* The lockstep command. */
#include "launch/session.h"
#include "launch/table.h"
#include "lockstep/report.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { EXIT_DONE = 0, EXIT_RUN_FAILED = 1, EXIT_BAD_INPUT = 2, EXIT_STOPPED = 75 };

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
    (void)number;
    interrupted = 1;
}

/* So that a run can save, and others can remove their temporary files. A second Ctrl-C ends the
 * process at once. */
static void catch_signals(const arguments *args)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    if (args->command == TRAIN)
        sigaction(SIGUSR1, &action, NULL);
    else if (args->command == IMPORT || args->command == PREDICT || flag_value(args, PER_EXAMPLE) ||
             flag_value(args, DATA))
        action.sa_flags |= SA_RESETHAND;
    else
        return;
    sigaction(SIGTERM, &action, NULL);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* which nohup asks for */
        sigaction(SIGHUP, &action, NULL);
    action.sa_flags |= SA_RESETHAND;
    sigaction(SIGINT, &action, NULL);
}

/* Otherwise the next file to be opened would take a closed descriptor's number, and with it what is
 * printed. */
static void fill_standard_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

static bool is_limited(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/* glibc maps 64 MiB for each thread that allocates, which under a limit takes the room for a
 * checkpoint. */
static void share_arena_if_limited(void)
{
#ifdef M_ARENA_MAX
    if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA))
        mallopt(M_ARENA_MAX, 1);
#endif
}

/* MPI libraries read large messages straight from the sender's memory, which a container's user
 * namespace forbids. Only the machine's own namespace maps all user IDs. */
static void copy_messages_if_contained(void)
{
    char line[128] = "";
    FILE *map = fopen("/proc/self/uid_map", "r");
    if (!map)
        return;
    if (fgets(line, sizeof line, map) && !strstr(line, " 4294967295")) {
        setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", false);
        setenv("OMPI_MCA_smsc", "^cma", false);
        setenv("MPIR_CVAR_CH4_CMA_ENABLE", "0", false);
        setenv("UCX_POSIX_USE_PROC_LINK", "n", false);
    }
    fclose(map);
}

/* Streaming keeps its shards open as far as this limit lets it. */
static void raise_descriptor_limit(void)
{
    enum { WANTED = 1 << 15 };
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= WANTED)
        return;
    limit.rlim_cur = limit.rlim_max < WANTED ? limit.rlim_max : WANTED;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static lk_data data_of(const arguments *args)
{
    return (lk_data){args->flags[DATA].items, args->flags[DATA].count, flag_value(args, SPLIT),
                     flag_sizes(args, TILE), flag_sizes(args, OVERLAP)};
}

static lk_status open_checkpoint(session *s)
{
    return lk_trainer_from_changed_checkpoint(s->world, &s->resources, s->args.operands.items[0],
                                              s->args.flags[SET], &s->trainer);
}

static void print_timing(void *context, const char *op, const char *figures)
{
    (void)context;
    printf("%s  %s\n", figures, op);
}

static lk_status train(session *s)
{
    const arguments *args = &s->args;
    const char *job = args->operands.items[0], *slash = strrchr(job, '/');
    const char *name = slash ? slash + 1 : job, *dot = strrchr(name, '.');
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "runs/%.*s",
             (int)(dot && dot != name ? (size_t)(dot - name) : strlen(name)), name);
    lk_run_options options = {
        .folder = flag_value(args, OUT) ? flag_value(args, OUT) : directory,
        .init = flag_value(args, INIT),
        .init_partial = flag_value(args, INIT_PARTIAL),
        .init_unused = args->flags[INIT_UNUSED],
        .resume = flag_value(args, RESUME),
        .stop = flag_value(args, STOP_AT_STEP),
        .stop_at_step = flag_number(args, STOP_AT_STEP),
        .profile = flag_value(args, PROFILE) ? print_timing : NULL,
        .trace = flag_value(args, TRACE),
        .interrupt = &interrupted,
        .time_limit = flag_seconds(args, TIME_LIMIT),
    };
    lk_status status = lk_trainer_for_run(s->world, &s->resources, job, args->flags[SET].items,
                                          args->flags[SET].count, &options, &s->trainer);
    if (status == LK_OK)
        status = lk_trainer_run(s->trainer, &options);
    bool is_finished = !options.stop || s->term.last_scores.count > 0;
    if (status == LK_OK && is_finished && s->is_root)
        terminal_conclude(&s->term, s->trainer, options.folder);
    return status;
}

static lk_status eval(session *s)
{
    lk_scores scores;
    lk_status status = open_checkpoint(s);
    if (status == LK_OK)
        status = lk_trainer_evaluate_each(s->trainer, data_of(&s->args),
                                          flag_value(&s->args, PER_EXAMPLE), &scores);
    if (status != LK_OK || !s->is_root)
        return status;
    if (flag_value(&s->args, JSON))
        lk_scores_print_json(stdout, &scores);
    else
        terminal_result(&s->term, s->trainer, &scores);
    return LK_OK;
}

static lk_status predict(session *s)
{
    const lk_names *layers = &s->args.flags[LAYER];
    lk_status status = open_checkpoint(s);
    if (status != LK_OK)
        return status;
    return lk_trainer_predict(s->trainer, data_of(&s->args), layers->items, layers->count,
                              flag_value(&s->args, OUTPUT));
}

static lk_status report(session *s)
{
    lk_report_options options = {s->args.operands, flag_value(&s->args, OUTPUT)};
    return lk_write_report(s->world, &s->resources, &options);
}

static void print_line(void *context, const char *subject, const char *text)
{
    (void)context;
    printf("%-13s %s\n", subject, text);
}

static lk_status doctor(session *s)
{
    return lk_doctor(s->world, &s->resources, print_line, NULL);
}

static lk_status dispatch(session *s)
{
    static lk_status (*const commands[COMMAND_COUNT])(session *) = {
        [TRAIN] = train,        [EVAL] = eval,           [PREDICT] = predict, [SUMMARY] = summary,
        [IMPORT] = import_data, [EXPORT] = export_model, [REPORT] = report,   [DOCTOR] = doctor};
    command_id command = s->args.command;
    bool runs = !flag_value(&s->args, HELP) && !flag_value(&s->args, VERSION);
    if (runs && (command == SUMMARY || command == IMPORT))
        return lk_world_agree(s->world, s->is_root ? commands[command](s) : LK_OK);
    if (runs)
        return commands[command](s);
    if (s->is_root && flag_value(&s->args, HELP))
        print_help(stdout, command);
    else if (s->is_root)
        printf("lockstep %s\n", lk_version());
    return LK_OK;
}

int main(int argc, char **argv)
{
    session s = {.is_root = true};
    share_arena_if_limited();
    raise_descriptor_limit();
    copy_messages_if_contained();
    fill_standard_descriptors();
    signal(SIGPIPE, SIG_IGN); /* the work goes on when a reader has gone */
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error that can be reported */
    bool understood = parse_arguments(argc, argv, &s.args);
    catch_signals(&s.args);
    s.resources = (lk_resources){flag_value(&s.args, DEVICE), (int)flag_number(&s.args, THREADS),
                                 terminal_open(&s.term, flag_value(&s.args, QUIET), &interrupted),
                                 &interrupted};

    /* Even to refuse the arguments: only the world knows which one rank should say so. */
    lk_status status = lk_world_open(&s.world);
    if (status == LK_INVALID && (flag_value(&s.args, HELP) || flag_value(&s.args, VERSION)))
        status = lk_world_alone(&s.world);
    if (status == LK_OK) {
        s.is_root = lk_world_rank(s.world) == 0;
        status = understood ? dispatch(&s) : lk_set_error(LK_INVALID, s.args.error);
    }
    if (status == LK_OK && fflush(stdout) != 0 && errno != EPIPE)
        status = lk_set_error(LK_FAILED,
                              cell_of("cannot write to standard output: %s", strerror(errno)).text);
    if (status == LK_STOPPED && s.is_root)
        terminal_inform(&s.term, lk_error_message());
    else if (status != LK_OK && (s.is_root || lk_world_has_left(s.world)))
        terminal_error(&s.term, lk_error_message());

    lk_trainer_free(s.trainer);
    lk_world_close(s.world);
    free_arguments(&s.args);
    switch (status) {
    case LK_OK: return EXIT_DONE;
    case LK_STOPPED: return EXIT_STOPPED;
    case LK_INVALID: return EXIT_BAD_INPUT;
    default: return EXIT_RUN_FAILED;
    }
}
