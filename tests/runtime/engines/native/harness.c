/* Runs a compiled program under an emulator. Standard input has five sizes, the constants and the windows. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int predict(float **windows, float **answers, int64_t count, char *constants, char *arena);

int main(void) {
    struct { int64_t constants, arena, count, window, classes; } n;
    if (fread(&n, sizeof n, 1, stdin) != 1) return 2;
    char *constants = aligned_alloc(64, n.constants + 64), *arena = aligned_alloc(64, n.arena);
    float *windows = calloc(n.count * n.window, 4), *answers = calloc(n.count * n.classes, 4);
    if (fread(constants, 1, n.constants, stdin) + fread(windows, 4, n.count * n.window, stdin) !=
        (size_t)(n.constants + n.count * n.window)) return 2;
    int bad = predict(&windows, &answers, n.count, constants, arena);
    fwrite(answers, 4, n.count * n.classes, stdout);
    return bad;
}
