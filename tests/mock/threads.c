/* The threads of a block, as coroutines. Each runs until it meets a barrier, from the last to the
 * first, so that a missing barrier shows; and all must meet the same number of barriers. */
#include "tests/mock/mock.h"

#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };

/* For __builtin_setjmp, which unlike swapcontext makes no system call. */
typedef void *jump_buffer[5];

static jump_buffer scheduler, threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static unsigned finished;
static struct {
    kernel_function *function;
    void *const *pointers;
    thread_state *state;
} running;

__attribute__((noinline)) static void jump(jump_buffer to)
{
    __builtin_longjmp(to, 1);
}

__attribute__((noinline)) static void switch_to(jump_buffer to, jump_buffer from)
{
    if (!__builtin_setjmp(from))
        jump(to);
}

static void barrier(void)
{
    switch_to(scheduler, threads[running.state->thread]);
}

static void run_thread(void)
{
    for (;;) {
        running.function(running.pointers);
        finished++;
        barrier();
    }
}

__attribute__((noinline)) static void start(unsigned thread)
{
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&context, run_thread, 0);
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

void run_blocks(kernel_function *function, void *const *pointers, thread_state *state,
                unsigned blocks, unsigned size)
{
    static bool exists[MOST_THREADS];
    running.function = function;
    running.pointers = pointers;
    running.state = state;
    *state = (thread_state){.size = size, .barrier = barrier};
    for (state->block = blocks; state->block-- > 0;)
        for (finished = 0; finished == 0;) {
            for (state->thread = size; state->thread-- > 0; exists[state->thread] = true)
                if (exists[state->thread])
                    switch_to(threads[state->thread], scheduler);
                else
                    start(state->thread);
            REQUIRE(finished == 0 || finished == size);
        }
}
