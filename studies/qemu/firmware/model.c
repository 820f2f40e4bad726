/* Two int8 dense layers, 256 -> 128 -> 16, with weights from a fixed generator. */
#include <string.h>

#include "dse_agent.h"

#if defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>
#else
#include <arm_acle.h>
#endif

enum { INPUTS = 256, HIDDEN = 128, OUTPUTS = 16, SHIFT = 10 };

static int8_t hidden_weights[HIDDEN * INPUTS], output_weights[OUTPUTS * HIDDEN];
static int8_t sample[INPUTS], input[INPUTS], hidden[HIDDEN], output[OUTPUTS];
static bool use_simd;

static void fill(int8_t *values, size_t count)
{
    static uint32_t state = 1;
    while (count--) {
        state = state * 1664525u + 1013904223u;
        *values++ = (int8_t)(state >> 24);
    }
}

void model_load(void)
{
    fill(hidden_weights, sizeof hidden_weights);
    fill(output_weights, sizeof output_weights);
    fill(sample, sizeof sample);
}

static int32_t dot_scalar(const int8_t *a, const int8_t *b, int count)
{
    int32_t sum = 0;
    for (int i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

static int32_t dot_simd(const int8_t *a, const int8_t *b, int count)
{
    int32_t sum = 0;
#if defined(__ARM_FEATURE_MVE)
    for (int i = 0; i < count; i += 16) {
        sum = vmladavaq_s8(sum, vld1q_s8(a + i), vld1q_s8(b + i));
    }
#else
    for (int i = 0; i < count; i += 4) {
        uint32_t x, y;
        memcpy(&x, a + i, 4);
        memcpy(&y, b + i, 4);
        sum = __smlad(__sxtb16(x), __sxtb16(y), sum);
        sum = __smlad(__sxtb16(x >> 8), __sxtb16(y >> 8), sum);
    }
#endif
    return sum;
}

static void dense(const int8_t *weights, const int8_t *in, int width, int8_t *out, int rows)
{
    for (int row = 0; row < rows; row++, weights += width) {
        const int32_t sum = (use_simd ? dot_simd : dot_scalar)(weights, in, width) >> SHIFT;
        out[row] = (int8_t)(sum > 127 ? 127 : sum < -128 ? -128 : sum);
    }
}

void dse_port_prepare(void) { memcpy(input, sample, sizeof input); }

bool dse_port_infer(void)
{
    dense(hidden_weights, input, INPUTS, hidden, HIDDEN);
    dse_stage("hidden");
    dense(output_weights, hidden, HIDDEN, output, OUTPUTS);
    dse_stage("output");
    return true;
}

const void *dse_port_output(size_t *size)
{
    *size = sizeof output;
    return output;
}

dse_status dse_port_set(const char *knob, const char *value)
{
    if (strcmp(knob, "kernel") != 0) {
        return DSE_UNKNOWN_KNOB;
    }
    if (strcmp(value, "simd") != 0 && strcmp(value, "scalar") != 0) {
        return DSE_BAD_VALUE;
    }
    use_simd = strcmp(value, "simd") == 0;
    return DSE_OK;
}

const char *dse_port_get(const char *name)
{
    if (strcmp(name, "kernel") == 0) {
        return use_simd ? "simd" : "scalar";
    }
    return strcmp(name, "optimize") == 0 ? OPTIMIZE : NULL;
}
