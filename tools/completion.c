/* Prints bash's completion from the tables that the command's parser reads. */
#include "launch/arguments.h"

/* Ends a branch of a `case`. */
static void offer(const char *text)
{
    choices found = choices_in(text);
    fputs(") words='", stdout);
    for (int i = 0; i < found.count; i++)
        printf("%s%s", i ? " " : "", found.items[i]);
    puts("' ;;");
}

static void put_flags(command_id command)
{
    fputs(") flags='", stdout);
    for (const flag_row *f = flag_rows; f < flag_rows + FLAG_COUNT; f++)
        if (flag_belongs(f, command))
            printf(" %s", f->name);
    puts("' ;;");
}

static void put_commands(const char *between)
{
    for (int i = 0; i < COMMAND_COUNT; i++)
        printf("%s%s", i ? between : "", command_rows[i].name);
}

int main(void)
{
    fputs("# shellcheck shell=bash\n"
          "# Completion for lockstep. Where it offers no word, bash offers files.\n"
          "_lockstep() {\n"
          "    local previous=$3 command='' flags words='' word\n"
          "    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
          "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n"
          "        case $word in ",
          stdout);
    put_commands(" | ");
    puts(") command=$word && break ;; esac\n"
         "    done\n"
         "    case $command in");
    for (command_id command = 0; command <= COMMAND_COUNT; command++) {
        printf("    %s", command < COMMAND_COUNT ? command_rows[command].name : "*");
        put_flags(command);
    }
    puts("    esac\n"
         "    case $previous in");
    for (const flag_row *f = flag_rows; f < flag_rows + FLAG_COUNT; f++)
        if (f->value) {
            printf("    %s", f->name);
            offer(f->value);
        }
    for (const command_row *c = command_rows; c < command_rows + COMMAND_COUNT; c++)
        if (choices_in(c->operands).count) {
            printf("    %s", c->name);
            offer(c->operands);
        }
    fputs("    *) [[ $command ]] || words='", stdout);
    put_commands(" ");
    puts("' ;;\n"
         "    esac\n"
         "    [[ $2 != -* ]] || words=$flags\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n"
         "}\n"
         "complete -o default -F _lockstep lockstep");
    return fflush(stdout) != 0;
}
