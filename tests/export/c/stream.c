/* Reads pairs of floats: a sample and -1, or anything and the length of a gap. Prints each report, after its pair. */
#include <stdio.h>

int main(void) {
    static powerrt_detector detector;
    float pair[2];
    powerrt_verdict verdict;
    for (long number = 0; fread(pair, sizeof pair, 1, stdin); number++) {
        if (pair[1] < 0) powerrt_push(&detector, pair[0]);
        else powerrt_gap(&detector, (uint32_t)pair[1]);
        while (powerrt_poll(&detector, &verdict)) printf("%ld %s %d %f\n", number, verdict.name, verdict.state, verdict.evidence);
    }
    return 0;
}
