/* An example: detection on the plug itself, with the reference firmware's sensor driver and an exported model.
 *
 *   cc -include models/edge.int8.h -Ifirmware_bridge/firmware your_board.c export/c/detect_on_plug.c \
 *      firmware_bridge/firmware/powerrt_ina.c models/edge.int8.c -lm
 */
#include <math.h>

#include "powerrt_frame.h"
#include "powerrt_ina.h"

#if POWERRT_SIMULATED && !defined(POWERRT_SIMULATED_SENSOR)
#error "this model was trained on simulated data and must not judge a real device; train one on its recordings"
#endif
#if !POWERRT_IN_WATTS
#error "the sensor gives watts and this model does not read them; train one on recordings from this sensor"
#endif

/* Your board supplies these two. The first returns at the next tick of a timer that runs at POWERRT_RATE_HZ. */
void board_wait_for_sample(void);
void board_report(const char *label, bool alarm);

/* Never returns. This plain loop reads no sample during a verdict; a board that pushes from an interrupt misses none. */
void powerrt_guard(const powerrt_ina *sensor) {
    static powerrt_detector detector;
    for (powerrt_verdict verdict;;) {
        board_wait_for_sample();
        const int16_t steps = powerrt_ina_sample(sensor);
        powerrt_push(&detector, steps == POWERRT_INVALID ? NAN : steps * sensor->watts_per_step);
        while (powerrt_poll(&detector, &verdict)) board_report(verdict.name, verdict.alarm);
    }
}
