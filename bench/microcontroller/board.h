/* QEMU's mps2-an386, a Cortex-M4. Its files and its console are the host's. */
#include <stdbool.h>
#include <stdint.h>

/* Reads from the file "input". Returns false at its end. */
bool board_read(void *bytes, uint32_t count);

/* Prints a line of a text and a number. */
void board_print(const char *text, uint32_t number);

/* Counts instructions, in steps of 40. */
uint32_t board_instructions(void);

/* Prints the bytes of RAM that were used, with the stack, and ends the emulation. */
void board_exit(void);

/* Calls `on_tick` from an interrupt, every so many instructions. */
void board_start_ticks(uint32_t instructions, void (*on_tick)(void));

void board_main(void);
