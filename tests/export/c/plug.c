/* The emulated board as a plug, for the example. An INA226 on a 5 V supply reads its samples from the input. */
#include "board.h"
#include "powerrt_ina.h"

void powerrt_guard(const powerrt_ina *sensor);

static uint8_t pointer;
static int16_t sample;

static bool write_chip(const uint8_t *bytes, uint8_t count) { return pointer = bytes[0], count; }
static void wait_ms(uint8_t milliseconds) { (void)milliseconds; }

static bool read_chip(uint8_t *bytes, uint8_t count) {
    const uint16_t value = pointer == 0xFF ? 0x2260 : pointer == 0x02 ? 4000 : (uint16_t)sample;
    return bytes[0] = value >> 8, bytes[1] = value, count;
}

void board_wait_for_sample(void) {
    if (!board_read(&sample, sizeof sample)) board_exit();
}

void board_report(const char *label, bool alarm) { board_print(label, alarm); }

void board_main(void) {
    static powerrt_ina sensor = {POWERRT_INA226, 0.1f, write_chip, read_chip, wait_ms, 0};
    if (powerrt_ina_begin(&sensor)) powerrt_guard(&sensor);
}
