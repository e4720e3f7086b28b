/* Runs the compiled sketch on simavr's ATmega328P, and writes what it sends to stdout.
 * Arguments: the ELF file, the chip that is present, and the cycles that slow edges add to each I2C bit.
 * simavr's I2C and UART do not keep the real ones' time, so both are modelled here from the chip's data sheet. */
#include <simavr/avr_twi.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chip.h"

enum { HERTZ = 16000000 };
enum { TWBR = 0xB8, TWSR = 0xB9, TWDR = 0xBB, TWCR = 0xBC, UCSRA = 0xC0, UCSRB = 0xC1, UBRRL = 0xC4, UDR = 0xC6 };
enum { TWINT = 0x80, TWEA = 0x40, TWSTA = 0x20, TWSTO = 0x10, UDRE = 0x20, UDRIE = 0x20, U2X = 0x02 };
enum { STARTED = 0x08, WRITE_ACK = 0x18, SENT = 0x28, READ_ACK = 0x40, RECEIVED = 0x50, RECEIVED_LAST = 0x58 };

static avr_twi_t *twi;
static avr_uart_t *uart;
static int edge_cycles, status, transferred;
static int unsent; /* The UART holds two bytes: one on the wire, and one that waits. */

static avr_cycle_count_t finish_i2c(avr_t *avr, avr_cycle_count_t when, void *unused) {
    if (avr->data[TWCR] & TWSTO) {
        avr->data[TWCR] &= ~TWSTO;
    } else {
        avr->data[TWSR] = status;
        avr->data[TWCR] |= TWINT;
        avr_raise_interrupt(avr, &twi->twi);
    }
    return 0;
}

static void control_i2c(avr_t *avr, avr_io_addr_t address, uint8_t value, void *unused) {
    if (!(value & TWINT)) {
        avr->data[TWCR] = value | (avr->data[TWCR] & TWINT);
        return;
    }
    avr_clear_interrupt(avr, &twi->twi);
    avr->data[TWCR] = value & ~TWINT;
    const int bits = value & (TWSTA | TWSTO) ? 1 : 9;
    if (bits == 1) {
        status = value & TWSTA ? STARTED : 0;
        transferred = 0;
    } else if (status == STARTED) {
        status = avr->data[TWDR] & 1 ? READ_ACK : WRITE_ACK;
    } else if (status == WRITE_ACK || status == SENT) {
        chip_write(transferred++, avr->data[TWDR]);
        status = SENT;
    } else {
        avr->data[TWDR] = chip_read(transferred++);
        status = value & TWEA ? RECEIVED : RECEIVED_LAST;
    }
    avr_cycle_timer_register(avr, bits * (16 + 2 * avr->data[TWBR] + edge_cycles), finish_i2c, NULL);
}

static int byte_cycles(avr_t *avr) { return 10 * (avr->data[UCSRA] & U2X ? 8 : 16) * (avr->data[UBRRL] + 1); }

static void update_uart(avr_t *avr) {
    if (unsent < 2 && avr->data[UCSRB] & UDRIE) avr_raise_interrupt(avr, &uart->udrc);
    else avr_clear_interrupt(avr, &uart->udrc);
    avr->data[UCSRA] = (avr->data[UCSRA] & U2X) | (unsent < 2 ? UDRE : 0);
}

static avr_cycle_count_t finish_byte(avr_t *avr, avr_cycle_count_t when, void *unused) {
    unsent--;
    update_uart(avr);
    return unsent ? when + byte_cycles(avr) : 0;
}

static void write_uart(avr_t *avr, avr_io_addr_t address, uint8_t value, void *unused) {
    avr->data[address] = value;
    if (address == UDR) {
        putchar(value);
        if (!unsent++) avr_cycle_timer_register(avr, byte_cycles(avr), finish_byte, NULL);
    }
    update_uart(avr);
}

static void take_over(avr_t *avr, int address, avr_io_write_t write) {
    avr->io[AVR_DATA_TO_IO(address)].w.c = write;
    avr->io[AVR_DATA_TO_IO(address)].r.c = NULL;
}

static void log_nothing(avr_t *avr, const int level, const char *format, va_list arguments) {}

int main(int argc, char **argv) {
    static elf_firmware_t firmware;
    avr_global_logger_set(log_nothing);
    if (argc != 4 || elf_read_firmware(argv[1], &firmware)) return 2;
    present = atoi(argv[2]);
    edge_cycles = atoi(argv[3]);
    avr_t *avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    firmware.frequency = HERTZ;
    avr_load_firmware(avr, &firmware);
    for (avr_io_t *part = avr->io_port; part; part = part->next) {
        if (!strcmp(part->kind, "twi")) twi = (avr_twi_t *)part;
        if (!strcmp(part->kind, "uart")) uart = (avr_uart_t *)part;
    }
    take_over(avr, TWCR, control_i2c);
    take_over(avr, TWDR, NULL);
    take_over(avr, TWSR, NULL);
    take_over(avr, UDR, write_uart);
    take_over(avr, UCSRA, write_uart);
    take_over(avr, UCSRB, write_uart);
    while (avr->cycle < 1.55 * HERTZ) /* That is the start and one window. */
        if (avr_run(avr) > cpu_Sleeping) return 1;
    return 0;
}
