/* powerrt's framed protocol. Portable C99, with no heap.
 *
 *   offset  size  field
 *   0       2     A5 5A
 *   2       1     version, 1
 *   3       1     flags: the unit in bits 0 and 1; bit 2 is for simulators
 *   4       1     n, the number of samples
 *   5       4     index of the first sample, which wraps
 *   9       4     samples per second, float32
 *   13      4     watts or amperes per step, float32
 *   17      2n    samples, int16
 *   17+2n   2     CRC-16/CCITT-FALSE of all before it, high byte first
 *
 * Everything but the CRC is little-endian.
 */
#ifndef POWERRT_FRAME_H
#define POWERRT_FRAME_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define POWERRT_INVALID INT16_MIN /* This stands for a sample that was missed or out of range. */

enum { POWERRT_NO_UNIT, POWERRT_WATTS, POWERRT_AMPERES };

typedef struct {
    float rate_hz, scale;
    uint32_t counter;
    uint16_t crc;
    uint8_t unit, frame_samples, filled;
    uint8_t head, tail, ring[256]; /* The 8-bit indexes wrap at the ring's size. */
} powerrt_stream;

void powerrt_begin(powerrt_stream *stream, float rate_hz, float scale, uint8_t unit);

/* Queues one sample. If the queue is full the frame is spoilt, and the host counts its samples as lost. */
void powerrt_add(powerrt_stream *stream, int16_t sample);

/* Returns the next byte to send, or -1. Sending between samples spreads a frame's header over several periods. */
int powerrt_next_byte(powerrt_stream *stream);

#ifdef __cplusplus
}
#endif
#endif
