/* Prints the manual page, in roff, from the tables that the command's parser reads. */
#include "launch/arguments.h"

static const char opening[] =
    ".TH LOCKSTEP 1 \"\" \"Lockstep " LK_VERSION "\" \"User Commands\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "lockstep \\- data-parallel training of neural networks\n"
    ".SH SYNOPSIS\n"
    "[\\fBmpirun\\fR ...] \\fBlockstep\\fR \\fICOMMAND\\fR [\\fIOPERAND\\fR]... [\\fIFLAG\\fR]...\n"
    ".SH DESCRIPTION\n"
    "A job is a YAML file that describes a model, its data in HDF5 files, and how to train it.\n"
    "If a run is killed, the same command continues it.\n"
    ".PP\n"
    "Any command can be run directly, or under \\fBmpirun\\fR or \\fBsrun\\fR.\n"
    "Results go to standard output.\n"
    "Progress and errors go to standard error, once for all ranks.\n"
    "Defaults are given in parentheses.\n";

static const char ending[] =
    ".SH EXIT STATUS\n"
    ".TP\n.B 0\nDone.\n"
    ".TP\n.B 1\nThe run failed: a loss that is not finite, a full disk, no memory.\n"
    ".TP\n.B 2\nBad arguments, job or data.\n"
    ".TP\n.B 75\nStopped by SIGINT, SIGTERM, SIGHUP, SIGUSR1 or the time limit, with a checkpoint "
    "written.\n"
    ".SH ENVIRONMENT\n"
    ".TP\n.B LOCKSTEP_CACHE\nThe directory for compiled GPU kernels.\n"
    ".TP\n.B LOCKSTEP_ISA\n"
    "portable, avx2, avx512, avx512_bf16 or amx.\n"
    "The default is the best that the processor supports.\n"
    ".TP\n.B NO_COLOR\nIf it is not empty, output has no colour or bold.\n"
    ".SH FILES\n"
    "Below the prefix of the installation, such as /usr:\n"
    ".TP\n.I share/doc/lockstep/\nThe whole manual, from README.md on, and the examples.\n"
    ".TP\n.I share/lockstep/job.schema.json\nWith this, editors complete and check jobs.\n"
    ".SH SEE ALSO\n"
    ".BR mpirun (1),\n.BR srun (1)\n";

/* The \& keeps a dot at the start of a line from being a request. */
static void put(const char *before, const char *text, const char *after)
{
    printf("%s\\&", before);
    for (; *text; text++)
        if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '\'')
            fputs("\\(aq", stdout);
        else
            printf("%s%c", *text == '-' ? "\\" : "", *text);
    fputs(after, stdout);
}

static void put_flags(command_id command)
{
    for (const flag_row *f = flag_rows; f < flag_rows + FLAG_COUNT; f++)
        if (flag_belongs(f, command) &&
            (command == COMMAND_COUNT || !flag_belongs(f, COMMAND_COUNT))) {
            put(".TP\n\\fB", f->name, "\\fR");
            put(" \\fI", f->value ? f->value : "", "\\fR\n");
            put("", f->help, "\n");
        }
}

int main(void)
{
    fputs(opening, stdout);
    puts(".SH COMMANDS");
    for (command_id command = 0; command < COMMAND_COUNT; command++) {
        const command_row *c = &command_rows[command];
        printf(".SS lockstep %s", c->name);
        put(" ", c->operands, "\n");
        put("", c->summary, ".\n");
        put_flags(command);
        put(".PP\nExample:\n.RS\n", c->example, "\n.RE\n");
    }
    puts(".SH FLAGS OF EVERY COMMAND");
    put_flags(COMMAND_COUNT);
    fputs(ending, stdout);
    return fflush(stdout) != 0;
}
