/* Runs a compiled program under an emulator. Standard input has the sizes, the code, the constants and the windows. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef int Predict(float **windows, float **answers, int64_t count, char *constants, char *arena);

static void *block(size_t size, size_t filled) {
    void *start = mmap(NULL, size + 1, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || fread(start, 1, filled, stdin) != filled) exit(2);
    return start;
}

int main(void) {
    struct { int64_t code, entry, constants, arena, count, window, classes; } *n = block(sizeof *n, sizeof *n);
    char *code = block(n->code, n->code), *constants = block(n->constants, n->constants);
    float *windows = block(4 * n->count * n->window, 4 * n->count * n->window);
    float *answers = block(4 * n->count * n->classes, 0);
    int bad = ((Predict *)(code + n->entry))(&windows, &answers, n->count, constants, block(n->arena, 0));
    fwrite(answers, 4, n->count * n->classes, stdout);
    return bad;
}
