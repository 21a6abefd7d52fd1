/* Solves the heat equation on a ring, and meanwhile trains a surrogate of the solver's step.
 *
 *     mpirun -n 4 heat heat.yaml
 */
#include <lockstep/lockstep.h>

#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { CELLS = 256, STEPS = 3000, STEPS_BETWEEN_STIRS = 5 };

static void check(lk_status status)
{
    if (status != LK_OK) {
        fprintf(stderr, "heat: %s\n", lk_error_message());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* u[0] and u[count + 1] belong to the neighbours. */
static void exchange_edges(double *u, int count, int rank, int ranks)
{
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    MPI_Sendrecv(&u[1], 1, MPI_DOUBLE, left, 0, &u[count + 1], 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&u[count], 1, MPI_DOUBLE, right, 0, &u[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    int rank = 0, ranks = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int first = CELLS * rank / ranks, count = CELLS * (rank + 1) / ranks - first;
    static double u[CELLS + 2], stencils[CELLS][3], changes[CELLS];

    lk_world *world = NULL;
    lk_trainer *trainer = NULL;
    lk_workspace *w = NULL;
    check(lk_world_from_mpi(MPI_Comm_c2f(MPI_COMM_WORLD), &world));
    check(lk_trainer_from_job(world, NULL, argc > 1 ? argv[1] : "heat.yaml", NULL, 0, &trainer));
    check(lk_workspace_create(1, &w));
    lk_examples batch[] = {
        {"stencil", lk_tensor_wrap(w, stencils, LK_F64, LK_SHAPE(count, 3), LK_C_ORDER)},
        {"change", lk_tensor_wrap(w, changes, LK_F64, LK_SHAPE(count), LK_C_ORDER)},
    };

    for (int step = 0;; step++) {
        for (int i = 0; step % STEPS_BETWEEN_STIRS == 0 && i < count; i++)
            u[i + 1] = sin((double)(first + i) * (first + i + step));
        exchange_edges(u, count, rank, ranks);
        for (int i = 0; i < count; i++) {
            memcpy(stencils[i], &u[i], sizeof stencils[i]);
            changes[i] = 0.2 * (u[i] - 2 * u[i + 1] + u[i + 2]);
        }
        for (int i = 0; i < count; i++)
            u[i + 1] += changes[i];
        if (step == STEPS) /* the last stirring is kept for the test below */
            break;
        check(lk_trainer_step(trainer, batch, 2, NULL));
    }

    lk_tensor *predicted = lk_trainer_apply(trainer, w, batch, 1, NULL);
    double own = 0, worst = 0;
    for (int i = 0; i < count; i++)
        own = fmax(own, fabs(lk_tensor_at(w, predicted, i) - changes[i]));
    check(lk_workspace_status(w));
    MPI_Reduce(&own, &worst, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("largest error %.6f\n", worst);
    check(lk_trainer_save(trainer, "heat.h5"));

    lk_workspace_free(w);
    lk_trainer_free(trainer);
    lk_world_close(world);
    MPI_Finalize();
}
