/* Training steps under SimGrid's SMPI, which bench/simulate.py builds and runs.
 *
 * SMPI has no threads, so each process plays a rank's communication thread, and runs the real
 * collectives and waits of dist/comm. The rank's computation is only the times at which buckets
 * become ready. Messages carry no data, and sums and copies are delays: see stand_ins.c. */
#include "bench/simulation/rank.h"
#include "dist/comm/all_reduce.h"
#include "dist/comm/tree_sum.h"

#include <math.h>
#include <sys/mman.h>

enum { LOSS_AND_FLAGS = 4 };

typedef struct job {
    int node_size, buckets;
    int64_t bucket_size;
    double compute_seconds;
    bool compresses, is_bitwise;
} job;

/* Those after the program's name are KEY=NUMBER. */
static double argument(char **words, const char *key)
{
    for (size_t length = strlen(key); *++words;)
        if (strncmp(*words, key, length) == 0 && (*words)[length] == '=')
            return strtod(*words + length + 1, NULL);
    xbt_die("the argument %s is missing", key);
}

static void check(lk_status status)
{
    xbt_assert(status == LK_OK, "%s", lk_error_message());
}

static void exchange(rank *r, lk_all_reducer *reducer, lk_exchange_kind kind, char *data,
                     int64_t count)
{
    check(lk_all_reducer_run(reducer, (lk_exchange_request){kind, data, LK_F32, count},
                             (lk_wait){&r->world, .is_early = &r->is_early}));
}

/* The loss is ready after the forward pass, a third of the computation, and the buckets evenly over
 * the rest. */
static void run_step(rank *r, lk_all_reducer *reducer, const job *j, char *gradients)
{
    for (int bucket = 0; bucket <= j->buckets; bucket++) {
        double share_left = 2.0 / 3 * (j->buckets - bucket) / j->buckets;
        sleep_until(r, &r->computed_at, -share_left * j->compute_seconds);
        if (bucket == 0)
            exchange(r, reducer, LK_ALL_REDUCE, gradients, LOSS_AND_FLAGS);
        else
            exchange(r, reducer, LK_ALL_REDUCE | LK_LOSSY, gradients, j->bucket_size);
    }
}

static lk_leaves one_leaf(int64_t count, int index, int ranks)
{
    (void)count, (void)ranks;
    return (lk_leaves){index, index + 1};
}

/* With one micro-batch for each rank. */
static void run_bitwise_step(rank *r, lk_all_reducer *reducer, const job *j, char *gradients)
{
    sleep_until(r, &r->computed_at, 0);
    for (int bucket = 0; bucket <= j->buckets; bucket++) {
        int64_t count = bucket ? j->bucket_size : lk_round_up(LOSS_AND_FLAGS, r->world.size);
        lk_tree_sum sum = {r->world.size, one_leaf, {gradients}, LK_F32, count};
        char *scratch = malloc(lk_tree_sum_scratch_bytes(&r->world, &sum));
        check(lk_tree_sum_run(&r->world, &sum, scratch));
        free(scratch);
        exchange(r, reducer, LK_ALL_GATHER, gradients, count);
    }
}

static void join(lk_world *world, int node_size)
{
    *world = (lk_world){.lock = PTHREAD_MUTEX_INITIALIZER, .all = MPI_COMM_WORLD};
    MPI_Comm_rank(world->all, &world->rank);
    MPI_Comm_size(world->all, &world->size);
    world->node_size = node_size;
    world->node_rank = world->rank % node_size;
    world->node_count = world->size / node_size;
    world->node_of = calloc(world->size, sizeof *world->node_of);
    for (int i = 0; i < world->size; i++)
        world->node_of[i] = i / node_size;
}

int main(int argc, char **argv)
{
    static struct {
        double seconds, messages, node_messages, node_bytes;
        int ranks;
    } all; /* the processes share their globals */
    MPI_Init(&argc, &argv);
    job j = {(int)argument(argv, "node_size"),       (int)argument(argv, "buckets"),
             (int64_t)argument(argv, "bucket_size"), argument(argv, "compute_seconds"),
             argument(argv, "compresses") != 0,      argument(argv, "is_bitwise") != 0};
    rank r = {.memory_rate = argument(argv, "memory_rate"),
              .message_seconds = argument(argv, "message_seconds"),
              .nap_factor = argument(argv, "nap_factor"),
              .shares_core = argument(argv, "shares_core") != 0};
    int64_t bytes = j.bucket_size * (int64_t)sizeof(float);
    char *gradients = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    lk_all_reducer *reducer = NULL;
    join(&r.world, j.node_size);
    start_rank(&r, bytes);
    check(lk_all_reducer_create(&r.world, (lk_shared_window *)&r, j.compresses, &reducer));

    double start = lk_now();
    r.computed_at = start + j.compute_seconds;
    (j.is_bitwise ? run_bitwise_step : run_step)(&r, reducer, &j, gradients);
    sleep_until(&r, &r.computed_at, 0);

    all.seconds = fmax(all.seconds, lk_now() - start);
    all.messages += (double)r.messages;
    all.node_messages += r.world.rank < j.node_size ? (double)r.messages : 0;
    all.node_bytes += r.world.rank < j.node_size ? (double)r.bytes_sent : 0;
    if (++all.ranks == r.world.size)
        printf("{\"seconds\": %.6f, \"messages\": %.0f, \"node_messages\": %.0f, \"node_bytes\": "
               "%.0f}\n",
               all.seconds, all.messages, all.node_messages, all.node_bytes);
    MPI_Finalize();
    return 0;
}
