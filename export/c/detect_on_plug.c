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

static float window[POWERRT_WINDOW];

static bool read_window(const powerrt_ina *sensor) {
    for (int index = 0; index < POWERRT_WINDOW; index++) {
        board_wait_for_sample();
        const int16_t steps = powerrt_ina_sample(sensor);
        if (steps == POWERRT_INVALID) return false;
        window[index] = steps * sensor->watts_per_step;
    }
    return true;
}

static bool familiar(void) {
    float sum = 0, squares = 0;
    for (int index = 0; index < POWERRT_WINDOW; index++) {
        const float offset = window[index] - window[0];
        sum += offset;
        squares += offset * offset;
    }
    const float mean = sum / POWERRT_WINDOW, level = window[0] + mean;
    const float spread = sqrtf(fmaxf(squares / POWERRT_WINDOW - mean * mean, 0));
    return level >= POWERRT_LOWEST && level <= POWERRT_HIGHEST && spread >= POWERRT_CALMEST && spread <= POWERRT_WILDEST;
}

/* Returns the evidence that the window adds. */
static float judge(const char **label) {
    static const char *const labels[] = POWERRT_LABELS;
    static const bool is_hostile[] = POWERRT_HOSTILE;
    float probabilities[POWERRT_CLASSES], hostile = 1e-9f, benign = 1e-9f;
    int best = 0;
    powerrt_predict(window, probabilities);
    for (int index = 0; index < POWERRT_CLASSES; index++) {
        *(is_hostile[index] ? &hostile : &benign) += probabilities[index];
        if (probabilities[index] > probabilities[best]) best = index;
    }
    *label = labels[best];
    const float odds = fminf(fmaxf(logf(hostile / benign), -POWERRT_ALARM_CLIP), POWERRT_ALARM_CLIP);
    return fminf(fmaxf(odds - POWERRT_ALARM_ALLOWANCE, -0.4f * POWERRT_ALARM_CLIP), POWERRT_ALARM_CLIP);
}

/* Never returns. Sampling pauses while a window is judged, so windows do not quite touch. */
void powerrt_guard(const powerrt_ina *sensor) {
    const float ceiling = POWERRT_ALARM_THRESHOLD + 0.8f * POWERRT_ALARM_CLIP;
    const float unjudged = 0.4f * POWERRT_ALARM_THRESHOLD;
    const float unfamiliar = fmaxf(unjudged, POWERRT_ALARM_CLIP - POWERRT_ALARM_ALLOWANCE);
    float evidence = 0;
    for (bool alarm = false;;) {
        const bool whole = read_window(sensor);
        const char *label = whole ? "unfamiliar" : "gap";
        evidence += !whole ? unjudged : familiar() ? judge(&label) : unfamiliar;
        if (!alarm && evidence >= POWERRT_ALARM_THRESHOLD) evidence = ceiling;
        evidence = fminf(fmaxf(evidence, 0), ceiling);
        alarm = evidence >= POWERRT_ALARM_THRESHOLD || (alarm && evidence > 0);
        board_report(label, alarm);
    }
}
