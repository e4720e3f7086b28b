/* A model of the registers of each chip, on a shunt of 0.1 ohms. Its converter clips, as the real ones do. */
#include "powerrt_ina.h"

#define OHMS 0.1
static int present, pointer;
static unsigned registers[256];
static double amps = 0.3, volts = 5;

/* Takes the byte with this index in an I2C write: the register's number, then its value. */
static void chip_write(int index, uint8_t byte) {
    if (index == 0) pointer = byte;
    else registers[pointer] = (registers[pointer] << 8 | byte) & 0xFFFF;
}

static long shunt_steps(double step_volts, long lowest, long highest) {
    const long steps = (long)(amps * OHMS / step_volts);
    return steps < lowest ? lowest : steps > highest ? highest : steps;
}

/* Returns the register that is pointed at, in the top of 24 bits. A chip that converts too slowly gives 0. */
static long chip_register(void) {
    if (present == POWERRT_INA219) {
        if (pointer == 1 && registers[0] == 0x380D) return 256 * shunt_steps(10e-6, -32000, 32000);
        if (pointer == 2) return 256 * ((long)(volts / 4e-3) << 3 | 2);
    } else if (present == POWERRT_INA226) {
        if (pointer == 1 && registers[0] == 0x4005) return 256 * shunt_steps(2.5e-6, -32768, 32767);
        if (pointer == 2) return 256 * (long)(volts / 1.25e-3);
        if (pointer == 0xFF) return 256 * 0x2260;
    } else {
        const long shunt = shunt_steps(312.5e-9, -524288, 524287);
        const double watts = volts * (double)(shunt < 0 ? -shunt : shunt) * 312.5e-9 / OHMS;
        if (pointer == 4 && registers[1] == 0xA080) return 16 * shunt;
        if (pointer == 5) return 16 * (long)(volts / 195.3125e-6);
        if (pointer == 8 && registers[1] == 0xB240) return (long)(watts * 13107.2e6 * OHMS / 3.2 / registers[2]);
        if (pointer == 0x3F) return 256 * 0x2281;
    }
    return 0;
}

/* Returns the byte with this index in an I2C read. */
static uint8_t chip_read(int index) { return (uint8_t)((unsigned long)chip_register() >> (16 - 8 * index)); }
