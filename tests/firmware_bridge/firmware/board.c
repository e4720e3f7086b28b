/* Runs the firmware's core against a model of each chip's registers: 5 V, and a current that rises by 0.1 mA a sample.
 * Arguments: the chip that is configured, the chip that is present, and the samples during which nothing is sent. */
#include <stdio.h>
#include <stdlib.h>

#include "chip.h"
#include "powerrt_frame.h"

static int sample;

static bool write_chip(const uint8_t *bytes, uint8_t count) {
    for (int i = 0; i < count; i++) chip_write(i, bytes[i]);
    return true;
}

static bool read_chip(uint8_t *bytes, uint8_t count) {
    /* There are three overloads: a plain one, one that pulls the supply down, and one backwards. */
    amps = sample == 20 || sample == 21 ? 9 : sample == 22 ? -9 : 0.3 + 1e-4 * sample;
    volts = sample == 21 ? 4 : 5;
    for (int i = 0; i < count; i++) bytes[i] = chip_read(i);
    return sample != 10; /* one transfer fails */
}

static void wait_ms(uint8_t milliseconds) { (void)milliseconds; }

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    present = atoi(argv[2]);
    powerrt_ina ina = {(powerrt_chip)atoi(argv[1]), OHMS, write_chip, read_chip, wait_ms, 0};
    if (!powerrt_ina_begin(&ina)) return 1;
    powerrt_stream stream;
    powerrt_begin(&stream, 5000, ina.watts_per_step, POWERRT_WATTS);
    stream.counter = UINT32_MAX - 300;
    for (sample = 0; sample < 2000; sample++) {
        powerrt_add(&stream, powerrt_ina_sample(&ina));
        if (sample >= 500 && sample < 500 + atoi(argv[3])) continue;
        for (int sent = 0, next; sent < 3 && (next = powerrt_next_byte(&stream)) >= 0; sent++) putchar(next);
    }
    for (int next; (next = powerrt_next_byte(&stream)) >= 0;) putchar(next);
    return 0;
}
