/* Export runs this with the new library. Each window on stdin gives two rows of probabilities on stdout: those of
 * powerrt_predict, and those of a detector. */
#include <stdio.h>
#include <string.h>

int main(void) {
    static float window[POWERRT_WINDOW], probabilities[POWERRT_CLASSES];
    static powerrt_detector detector;
    while (fread(window, sizeof window, 1, stdin)) {
        powerrt_predict(window, probabilities);
        fwrite(probabilities, sizeof probabilities, 1, stdout);
        memset(&detector, 0, sizeof detector);
        for (int32_t index = 0; index < POWERRT_WINDOW; index++) {
            powerrt_verdict verdict;
            powerrt_push(&detector, window[index]);
            if (powerrt_poll(&detector, &verdict)) fwrite(verdict.probabilities, sizeof probabilities, 1, stdout);
        }
    }
    return 0;
}
