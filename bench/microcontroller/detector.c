/* Prints each verdict on the input, with the instructions since its window's last sample was pushed. */
#include "board.h"

void board_main(void) {
    static powerrt_detector detector;
    powerrt_verdict verdict;
    for (float sample; board_read(&sample, sizeof sample);) {
        const uint32_t began = board_instructions();
        powerrt_push(&detector, sample);
        if (powerrt_poll(&detector, &verdict)) board_print(verdict.name, board_instructions() - began);
    }
}
