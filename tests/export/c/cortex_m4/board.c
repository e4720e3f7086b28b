/* QEMU's mps2-an386 as a plug. An INA226 on a 5 V supply is emulated, and reads its samples from the file "steps". */
#include <string.h>

#include "powerrt_ina.h"

#define SYSTICK ((volatile uint32_t *)0xE000E010)
enum { OPEN = 1, WRITE_TEXT = 4, READ = 6, EXIT = 0x18, INSTRUCTIONS_A_TICK = 40, PAINT = 0xA5 };

extern char data_image[], data_start[], data_end[], bss_end[], stack_top[];
void powerrt_guard(const powerrt_ina *sensor);

static uint8_t pointer;
static int16_t sample;
static uintptr_t file, sampled_at;

static uintptr_t host(int request, const void *argument) {
    register uintptr_t r0 __asm__("r0") = request;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void print(const char *text, uint32_t number) {
    char digits[13] = {[11] = '\n'}, *first = digits + 11;
    do *--first = '0' + number % 10; while (number /= 10);
    *--first = ' ';
    host(WRITE_TEXT, text);
    host(WRITE_TEXT, first);
}

static bool write_chip(const uint8_t *bytes, uint8_t count) { return pointer = bytes[0], count; }
static void wait_ms(uint8_t milliseconds) { (void)milliseconds; }

static bool read_chip(uint8_t *bytes, uint8_t count) {
    const uint16_t value = pointer == 0xFF ? 0x2260 : pointer == 0x02 ? 4000 : (uint16_t)sample;
    return bytes[0] = value >> 8, bytes[1] = value, count;
}

void board_wait_for_sample(void) {
    if (host(READ, (uintptr_t[]){file, (uintptr_t)&sample, sizeof sample})) {
        const char *untouched = bss_end;
        while (*untouched == (char)PAINT) untouched++;
        print("ram", (bss_end - data_start) + (stack_top - untouched));
        host(EXIT, (void *)0x20026);
    }
    sampled_at = SYSTICK[2];
}

void board_report(const char *label, bool alarm) {
    const uint32_t ticks = (sampled_at - SYSTICK[2]) & 0xFFFFFF;
    host(WRITE_TEXT, alarm ? "alarm " : "calm ");
    print(label, ticks * INSTRUCTIONS_A_TICK);
}

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* the floating-point unit */
    memcpy(data_start, data_image, data_end - data_start);
    memset(data_end, 0, bss_end - data_end);
    memset(bss_end, PAINT, stack_top - bss_end - 256);
    SYSTICK[1] = 0xFFFFFF, SYSTICK[0] = 5;
    file = host(OPEN, (uintptr_t[]){(uintptr_t)"steps", 1, 5});
    static powerrt_ina sensor = {POWERRT_INA226, 0.1f, write_chip, read_chip, wait_ms, 0, 0};
    if (powerrt_ina_begin(&sensor)) powerrt_guard(&sensor);
    host(EXIT, 0);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, reset};
