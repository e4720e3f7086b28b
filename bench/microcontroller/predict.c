/* Prints the label of each window in the input, with the instructions that powerrt_predict takes for it. */
#include "board.h"

void powerrt_predict(const float *samples, float *probabilities);

void board_main(void) {
    static const char *const labels[] = POWERRT_LABELS;
    static float window[POWERRT_WINDOW], probabilities[POWERRT_CLASSES];
    while (board_read(window, sizeof window)) {
        const uint32_t began = board_instructions();
        powerrt_predict(window, probabilities);
        const uint32_t taken = board_instructions() - began;
        int best = 0;
        for (int index = 1; index < POWERRT_CLASSES; index++) best = probabilities[index] > probabilities[best] ? index : best;
        board_print(labels[best], taken);
    }
}
