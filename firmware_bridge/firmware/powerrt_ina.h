/* An INA219, INA226 or INA228, set up so that one short I2C read gives a new sample every 200 us. */
#ifndef POWERRT_INA_H
#define POWERRT_INA_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { POWERRT_INA219, POWERRT_INA226, POWERRT_INA228 } powerrt_chip;

typedef struct {
    powerrt_chip chip;
    float shunt_ohms;
    /* The board's I2C transfers, to and from the chip's address. They return false on failure. */
    bool (*write)(const uint8_t *bytes, uint8_t count);
    bool (*read)(uint8_t *bytes, uint8_t count);
    void (*wait_ms)(uint8_t milliseconds);
    /* Set by powerrt_ina_begin. */
    float watts_per_step;
} powerrt_ina;

/* Sets the chip up. Returns false if it does not answer, is another model, or sees no supply voltage. */
bool powerrt_ina_begin(powerrt_ina *ina);

/* Returns the power in steps of watts_per_step, or POWERRT_INVALID. */
int16_t powerrt_ina_sample(const powerrt_ina *ina);

#ifdef __cplusplus
}
#endif
#endif
