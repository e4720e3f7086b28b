#include "board.h"

#include <string.h>

#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define TIMER ((volatile uint32_t *)0x40000000)
enum { OPEN = 1, WRITE_TEXT = 4, READ = 6, EXIT = 0x18, INSTRUCTIONS_PER_TICK = 40, PAINT = 0xA5 };

extern char data_image[], data_start[], data_end[], bss_end[], stack_top[];

static uintptr_t file;
static void (*tick_handler)(void);

static uintptr_t host(int request, const void *argument) {
    register uintptr_t r0 __asm__("r0") = request;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

bool board_read(void *bytes, uint32_t count) { return !host(READ, (uintptr_t[]){file, (uintptr_t)bytes, count}); }

void board_print(const char *text, uint32_t number) {
    char digits[13] = {[11] = '\n'}, *first = digits + 11;
    do *--first = '0' + number % 10; while (number /= 10);
    *--first = ' ';
    host(WRITE_TEXT, text);
    host(WRITE_TEXT, first);
}

uint32_t board_instructions(void) { return ~TIMER[1] * INSTRUCTIONS_PER_TICK; }

void board_exit(void) {
    const char *untouched = bss_end;
    while (*untouched == (char)PAINT) untouched++;
    board_print("ram", (bss_end - data_start) + (stack_top - untouched));
    host(EXIT, (void *)0x20026);
}

void board_start_ticks(uint32_t instructions, void (*on_tick)(void)) {
    tick_handler = on_tick;
    SYSTICK[1] = instructions / INSTRUCTIONS_PER_TICK, SYSTICK[0] = 7;
}

static void tick(void) { tick_handler(); }
static void fault(void) { host(EXIT, 0); }

void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* This switches the floating-point unit on. */
#endif
#ifndef __ARM_FEATURE_UNALIGNED
    *(volatile uint32_t *)0xE000ED14 |= 8; /* An unaligned access is then a fault, as on a Cortex-M0+. */
#endif
    memcpy(data_start, data_image, data_end - data_start);
    memset(data_end, 0, bss_end - data_end);
    memset(bss_end, PAINT, stack_top - bss_end - 64);
    TIMER[2] = TIMER[1] = UINT32_MAX, TIMER[0] = 1;
    file = host(OPEN, (uintptr_t[]){(uintptr_t)"input", 1, 5});
    board_main();
    board_exit();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, reset, fault, fault, [15] = tick};
