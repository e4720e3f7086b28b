#include "powerrt_ina.h"

#include "powerrt_frame.h"

static const struct {
    uint8_t id_register; /* 0: the chip has none */
    uint16_t id;
    uint8_t bus_register, bus_shift;
    float bus_volts; /* per step of the register's top 16 bits, after the shift */
    uint8_t config_register;
    uint16_t config;
    uint8_t sample_register;
    float shunt_volts; /* per step of the register's top 16 bits */
    int16_t full_scale;
} CHIPS[] = {
    /* Only the shunt is sampled, and the bus is read once. The first two are too slow to convert both voltages. */
    [POWERRT_INA219] = {0x00, 0x000, 0x02, 3, 4e-3f, 0x00, 0x380D, 0x01, 10e-6f, 32000},
    [POWERRT_INA226] = {0xFF, 0x226, 0x02, 0, 1.25e-3f, 0x00, 0x4005, 0x01, 2.5e-6f, 32767},
    /* This one could give power, but that hides a clipped current, and an Uno has no time for its third byte. */
    [POWERRT_INA228] = {0x3F, 0x228, 0x05, 0, 3.125e-3f, 0x01, 0xA080, 0x04, 5e-6f, 32767},
};

static bool set(const powerrt_ina *ina, uint8_t reg, uint16_t value) {
    const uint8_t bytes[] = {reg, (uint8_t)(value >> 8), (uint8_t)value};
    return ina->write(bytes, sizeof bytes);
}

/* Reads the top 16 bits of the register that was last pointed at. */
static bool fetch(const powerrt_ina *ina, uint16_t *value) {
    uint8_t bytes[2];
    if (!ina->read(bytes, sizeof bytes)) return false;
    *value = (uint16_t)((uint16_t)bytes[0] << 8 | bytes[1]);
    return true;
}

static bool get(const powerrt_ina *ina, uint8_t reg, uint16_t *value) {
    return ina->write(&reg, 1) && fetch(ina, value);
}

bool powerrt_ina_begin(powerrt_ina *ina) {
    const powerrt_chip chip = ina->chip;
    uint16_t value;
    if (CHIPS[chip].id_register && !(get(ina, CHIPS[chip].id_register, &value) && value >> 4 == CHIPS[chip].id))
        return false;
    if (!set(ina, 0x00, 0x8000)) return false; /* After this reset, the chip measures the bus voltage. */
    ina->wait_ms(10);
    if (!get(ina, CHIPS[chip].bus_register, &value)) return false;
    const float volts = (float)(value >> CHIPS[chip].bus_shift) * CHIPS[chip].bus_volts;
    if (volts < 0.5f) return false;

    ina->watts_per_step = volts * CHIPS[chip].shunt_volts / ina->shunt_ohms;
    if (!set(ina, CHIPS[chip].config_register, CHIPS[chip].config)) return false;
    ina->wait_ms(1);
    return ina->write(&CHIPS[chip].sample_register, 1);
}

int16_t powerrt_ina_sample(const powerrt_ina *ina) {
    uint16_t value;
    if (!fetch(ina, &value)) return POWERRT_INVALID;
    const int16_t steps = (int16_t)value, limit = CHIPS[ina->chip].full_scale;
    return steps >= limit || steps <= -limit ? POWERRT_INVALID : steps;
}
