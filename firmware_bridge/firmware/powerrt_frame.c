#include "powerrt_frame.h"

#include <string.h>

static void put(powerrt_stream *stream, uint8_t byte) {
    uint16_t x = (uint8_t)(stream->crc >> 8) ^ byte;
    x ^= x >> 4;
    stream->crc = (uint16_t)(stream->crc << 8 ^ x << 12 ^ x << 5 ^ x); /* polynomial 0x1021, a byte at a time */
    if ((uint8_t)(stream->head + 1) != stream->tail) stream->ring[stream->head++] = byte;
}

static void put32(powerrt_stream *stream, uint32_t value) {
    for (uint8_t i = 0; i < 4; i++, value >>= 8) put(stream, (uint8_t)value);
}

static void put_float(powerrt_stream *stream, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    put32(stream, bits);
}

void powerrt_begin(powerrt_stream *stream, float rate_hz, float scale, uint8_t unit) {
    memset(stream, 0, sizeof *stream);
    stream->rate_hz = rate_hz;
    stream->scale = scale;
    stream->unit = unit;
    uint32_t samples = (uint32_t)rate_hz / 20; /* A frame lasts at most 50 ms, or the wait would look like silence. */
    stream->frame_samples = samples < 1 ? 1 : samples > 125 ? 125 : (uint8_t)samples;
}

void powerrt_add(powerrt_stream *stream, int16_t sample) {
    if (stream->filled == 0) {
        stream->crc = 0xFFFF;
        put(stream, 0xA5);
        put(stream, 0x5A);
        put(stream, 1);
        put(stream, stream->unit);
        put(stream, stream->frame_samples);
        put32(stream, stream->counter);
        put_float(stream, stream->rate_hz);
        put_float(stream, stream->scale);
    }
    put(stream, (uint8_t)sample);
    put(stream, (uint8_t)((uint16_t)sample >> 8));
    stream->counter++;
    if (++stream->filled == stream->frame_samples) {
        uint16_t crc = stream->crc;
        put(stream, (uint8_t)(crc >> 8));
        put(stream, (uint8_t)crc);
        stream->filled = 0;
    }
}

int powerrt_next_byte(powerrt_stream *stream) {
    return stream->head == stream->tail ? -1 : stream->ring[stream->tail++];
}
