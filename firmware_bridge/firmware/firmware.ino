// Streams an INA219, INA226 or INA228 to powerrt at 5 kHz. For low-voltage DC only: never connect it to the mains.
#include <Wire.h>

#include "powerrt_frame.h"
#include "powerrt_ina.h"

// Set these three for your board.
const powerrt_chip CHIP = POWERRT_INA226;
const float SHUNT_OHMS = 0.1;
const uint8_t ADDRESS = 0x40;

const uint32_t PERIOD_US = 200;
const uint32_t BAUD = 500000;  // exact on a 16 MHz AVR

static bool write_chip(const uint8_t *bytes, uint8_t count) {
    Wire.beginTransmission(ADDRESS);
    Wire.write(bytes, count);
    return Wire.endTransmission() == 0;
}

static bool read_chip(uint8_t *bytes, uint8_t count) {
    if (Wire.requestFrom(ADDRESS, count) != count) return false;
    while (count--) *bytes++ = Wire.read();
    return true;
}

static void wait_ms(uint8_t milliseconds) { delay(milliseconds); }

static powerrt_ina ina = {CHIP, SHUNT_OHMS, write_chip, read_chip, wait_ms, 0};
static powerrt_stream stream;
static uint32_t due;

static void send_byte() {
    if (Serial.availableForWrite() <= 0) return;
    const int next = powerrt_next_byte(&stream);
    if (next >= 0) Serial.write((uint8_t)next);
}

void setup() {
    Serial.begin(BAUD);
    Wire.begin();
    Wire.setClock(400000);
    while (!powerrt_ina_begin(&ina)) {
        Serial.println(F("# no sensor, or no supply on it: check CHIP, ADDRESS and the wiring"));
        delay(1000);
    }
    powerrt_begin(&stream, 1e6 / PERIOD_US, ina.watts_per_step, POWERRT_WATTS);
    due = micros();
}

void loop() {
    // The difference is signed, so that it stays right when micros() wraps after 71 minutes.
    const int32_t late = (int32_t)(micros() - due);
    if (late >= 0) {
        // A period that has passed is marked as missed; a late reading in its place would distort the timing.
        powerrt_add(&stream, late < (int32_t)PERIOD_US ? powerrt_ina_sample(&ina) : POWERRT_INVALID);
        due += PERIOD_US;
        send_byte();  // Each sample adds 2.15 bytes, which must be sent even if there is no idle time.
        send_byte();
    }
    send_byte();
}
