#include "dist/comm/launcher.h"

#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of the library that was loaded, which may be Intel's or Cray's in a build for MPICH. MPICH's
 * version includes its configure options. */
static bool version_mentions(const char *words)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    MPI_Get_library_version(version, &(int){0});
    return strcasestr(version, words);
}

lk_text lk_mpi_library(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    MPI_Get_library_version(version, &(int){0});
    lk_text name = {""};
    char *rest = version, *line = strsep(&rest, ",\n");
    for (const char *word; (word = strsep(&line, " \t"));)
        if (*word && strcmp(word, "Version:") != 0)
            name = lk_text_format("%s%s%s", name.text, *name.text ? " " : "", word);
    return name;
}

static bool has_pmix(void)
{
    return version_mentions("Open MPI") || version_mentions("pmix");
}

lk_text lk_mpi_launchers(void)
{
    const char *plugin = version_mentions("CRAY MPICH") ? "cray_shasta"
                         : has_pmix()                   ? "pmix"
                                                        : "pmi2";
    return lk_text_format("srun --mpi=%s, or %s", plugin,
                          access(LK_MPIEXEC, X_OK) == 0 ? LK_MPIEXEC : "that MPI's own mpiexec");
}

static lk_status refuse(lk_launcher launcher)
{
    return lk_fail(LK_INVALID,
                   "the processes of this %s cannot reach one another through %s, which Lockstep "
                   "was built with; start them with %s",
                   launcher.name, lk_mpi_library().text, lk_mpi_launchers().text);
}

static long read_count(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* A command that is typed after `srun --pty bash` inherits the variables of a task, but is none.
 * Only an interactive shell has a terminal and also gives its commands their own process groups. */
static bool is_typed_into_slurm_shell(void)
{
    int terminal = getenv("SLURM_PTY_PORT") ? open("/dev/tty", O_RDONLY | O_CLOEXEC) : -1;
    if (terminal < 0)
        return false;
    close(terminal);
    return getpgrp() != getsid(0);
}

/* An mpiexec comes first, since its processes inherit the variables of Slurm's step. */
static lk_launcher read_environment(void)
{
    if (getenv("OMPI_COMM_WORLD_SIZE"))
        return (lk_launcher){"mpirun", read_count("OMPI_COMM_WORLD_SIZE")};
    if (getenv("MPI_LOCALNRANKS")) /* Hydra, which gives no total under -pmi-port */
        return (lk_launcher){"mpiexec",
                             read_count(getenv("PMI_SIZE") ? "PMI_SIZE" : "MPI_LOCALNRANKS")};
    if (is_typed_into_slurm_shell())
        return (lk_launcher){0};
    long tasks = read_count("SLURM_STEP_NUM_TASKS");
    if (getenv("PMI_RANK") || getenv("PMIX_RANK"))
        return (lk_launcher){tasks ? "srun" : "launcher",
                             getenv("PMI_SIZE") ? read_count("PMI_SIZE") : tasks};
    return (lk_launcher){tasks > 1 ? "srun" : NULL, tasks};
}

lk_status lk_launcher_find(lk_launcher *launcher)
{
    *launcher = read_environment();
    if (!launcher->name)
        return LK_OK;
    bool offers_pmi = getenv("PMI_RANK") || getenv("PMI_PORT"), offers_pmix = getenv("PMIX_RANK");
    bool lacks_pmix = version_mentions("MPICH configure:") && !has_pmix();
    if (offers_pmi || (offers_pmix && !lacks_pmix))
        return LK_OK;
    if (launcher->processes != 1)
        return refuse(*launcher); /* MPI_Init would abort */
    *launcher = (lk_launcher){0};
    return LK_OK;
}

lk_status lk_launcher_check(lk_launcher launcher, int world_size)
{
    return world_size == 1 && launcher.processes > 1 ? refuse(launcher) : LK_OK;
}
