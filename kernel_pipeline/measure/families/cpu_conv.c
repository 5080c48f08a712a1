/* Forward grouped convolution: input NHWGC, filter GKYXC, output NHWGK.
 *
 * A GEMM for each tap of the filter, whose rows point straight at the input's pixels.
 */
#include "cpu_tile.h"

struct shape {
    int pixels, groups, channels_in, channels_out, height, width, height_out, width_out, taps_y, taps_x;
    int stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w;
};

static const float padding[TILE_K];

static void add_tap(const struct shape *s, const float *image, const float *panel, int y, int x,
                    int depth, float *out, int width, int add) {
    size_t in_step = (size_t)s->groups * s->channels_in, out_step = (size_t)s->groups * s->channels_out;
    int batch = 0, ho = 0, wo = 0;
    for (int m0 = 0; m0 < s->pixels; m0 += TILE_M) {
        const float *rows[TILE_M];
        for (int i = 0; i < TILE_M; i++) {
            int h = ho * s->stride_h + y * s->dilation_h - s->pad_h;
            int w = wo * s->stride_w + x * s->dilation_w - s->pad_w;
            int inside = m0 + i < s->pixels && h >= 0 && h < s->height && w >= 0 && w < s->width;
            rows[i] = inside ? image + (((size_t)batch * s->height + h) * s->width + w) * in_step : padding;
            if (++wo == s->width_out) wo = 0, ho++;
            if (ho == s->height_out) ho = 0, batch++;
        }
        multiply_tile(rows, 1, panel, TILE_N, depth, out + m0 * out_step, out_step,
                      MIN(TILE_M, s->pixels - m0), width, add);
    }
}

void conv(void **arguments) {
    const float *image = *(float **)arguments[0], *filter = *(float **)arguments[1];
    float *out = *(float **)arguments[2];
    int sizes[sizeof(struct shape) / sizeof(int)];
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) sizes[i] = *(int *)arguments[3 + i];
    struct shape s;
    memcpy(&s, sizes, sizeof s);
    int taps = s.taps_y * s.taps_x;
    size_t filter_step = (size_t)taps * s.channels_in;
    float panel[TILE_K * TILE_N] __attribute__((aligned(64)));

    for (int group = 0; group < s.groups; group++)
        for (int n0 = 0; n0 < s.channels_out; n0 += TILE_N) {
            size_t first = (size_t)group * s.channels_out + n0;
            int width = MIN(TILE_N, s.channels_out - n0);
            for (int tap = 0; tap < taps; tap++)
                for (int c0 = 0; c0 < s.channels_in; c0 += TILE_K) {
                    int depth = MIN(TILE_K, s.channels_in - c0);
                    pack(panel, filter + first * filter_step + tap * s.channels_in + c0, 0, filter_step, depth, width);
                    add_tap(&s, image + group * s.channels_in + c0, panel, tap / s.taps_x, tap % s.taps_x,
                            depth, out + first, width, tap || c0);
                }
        }
}
