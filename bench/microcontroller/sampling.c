/* Prints the instructions that a push and a poll take together, for a sample that ends no window. */
#include "board.h"

void board_main(void) {
    static powerrt_detector detector;
    static float window[POWERRT_WINDOW];
    powerrt_verdict verdict;
    board_read(window, sizeof window);
    const uint32_t began = board_instructions();
    for (int index = 1; index < POWERRT_WINDOW; index++) {
        powerrt_push(&detector, window[index]);
        powerrt_poll(&detector, &verdict);
    }
    board_print("sample", (board_instructions() - began) / (POWERRT_WINDOW - 1));
}
