/* Runs a GPU kernel on a CPU. Each thread is a coroutine that runs alone from one barrier to the next, so a missing
   barrier gives a wrong answer. The kernel's special registers and its barrier are the functions below. */
#include <string.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, STACK_BYTES = 1 << 16 };

void predict(float *windows, float *answers, char *constants, char *arenas);

_Alignas(64) char shared[1 << 18];
static char stacks[MAX_THREADS][STACK_BYTES];
static ucontext_t scheduler, contexts[MAX_THREADS];
static int own_thread, own_block, finished;
static void **arguments;

int thread_number(void) { return own_thread; }
int block_number(void) { return own_block; }
void barrier(void) { swapcontext(&contexts[own_thread], &scheduler); }

static void run_thread(void) {
    predict(arguments[0], arguments[1], arguments[2], arguments[3]);
    finished++;
}

/* Returns 1 if some threads end while others wait, or if a block writes past its shared memory. */
int launch(void **pointers, int blocks, int threads, int shared_bytes) {
    arguments = pointers;
    for (own_block = 0; own_block < blocks; own_block++) {
        memset(shared, 0xFF, sizeof shared); /* As a float, this is NaN. */
        for (int each = 0; each < threads; each++) {
            getcontext(&contexts[each]);
            contexts[each].uc_stack = (stack_t){.ss_sp = stacks[each], .ss_size = STACK_BYTES};
            contexts[each].uc_link = &scheduler;
            makecontext(&contexts[each], run_thread, 0);
        }
        for (finished = 0; !finished;)
            for (int turn = 0; turn < threads; turn++) {
                own_thread = own_block % 2 ? threads - 1 - turn : turn; /* One order alone could hide a race. */
                swapcontext(&scheduler, &contexts[own_thread]);
            }
        for (size_t place = shared_bytes; place < sizeof shared; place++)
            if (shared[place] != (char)0xFF) return 1;
        if (finished != threads) return 1;
    }
    return 0;
}
