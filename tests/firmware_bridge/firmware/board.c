/* Runs the firmware's core against a model of each chip's registers: 5 V, and a current that rises by 0.1 mA a sample.
 * Arguments: the chip that is configured, the chip that is present, and the samples during which nothing is sent. */
#include <stdio.h>
#include <stdlib.h>

#include "powerrt_frame.h"
#include "powerrt_ina.h"

#define OHMS 0.1
static int present, pointer, sample;
static unsigned registers[256];

static bool write_chip(const uint8_t *bytes, uint8_t count) {
    pointer = bytes[0];
    if (count == 3) registers[pointer] = bytes[1] << 8 | bytes[2];
    return true;
}

static bool read_chip(uint8_t *bytes, uint8_t count) {
    const double amps = sample == 20 ? 9 : 0.3 + 1e-4 * sample, shunt = amps * OHMS;
    double value = 0; /* as 24 bits */
    if (present == POWERRT_INA219 && pointer == 1 && registers[0] == 0x380D) value = 256 * (shunt > 0.32 ? 32000 : shunt / 10e-6);
    if (present == POWERRT_INA219 && pointer == 2) value = 256 * (1250 << 3 | 2);
    if (present == POWERRT_INA226 && pointer == 1 && registers[0] == 0x4005) value = 256 * shunt / 2.5e-6;
    if (present == POWERRT_INA226 && pointer == 2) value = 256 * 4000;
    if (present == POWERRT_INA226 && pointer == 0xFF) value = 256 * 0x2260;
    if (present == POWERRT_INA228 && pointer == 5) value = 25600 << 4;
    if (present == POWERRT_INA228 && pointer == 8 && registers[1] == 0xB240)
        value = 5 * amps / (3.2 * registers[2] / (13107.2e6 * OHMS));
    if (present == POWERRT_INA228 && pointer == 0x3F) value = 256 * 0x2281;
    const long bits = value > 0x7FFFFF ? 0x7FFFFF : (long)value;
    for (int i = 0; i < count; i++) bytes[i] = (uint8_t)(bits >> (16 - 8 * i));
    return sample != 10; /* one transfer fails */
}

static void wait_ms(uint8_t milliseconds) { (void)milliseconds; }

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    present = atoi(argv[2]);
    powerrt_ina ina = {(powerrt_chip)atoi(argv[1]), OHMS, write_chip, read_chip, wait_ms, 0, 0};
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
