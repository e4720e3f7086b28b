/* A timer's interrupt pushes the input, every PERIOD instructions, while the main loop judges it. */
#include "board.h"

static powerrt_detector detector;
static volatile bool has_ended;
static volatile uint32_t dropped;

static void on_tick(void) {
    float sample;
    if (board_read(&sample, sizeof sample)) dropped += !powerrt_push(&detector, sample);
    else has_ended = true;
}

void board_main(void) {
    board_start_ticks(PERIOD, on_tick);
    powerrt_verdict verdict;
    for (bool is_last = false; !is_last;) {
        is_last = has_ended;
        while (powerrt_poll(&detector, &verdict)) board_print(verdict.name, verdict.alarm);
    }
    board_print("dropped", dropped);
}
