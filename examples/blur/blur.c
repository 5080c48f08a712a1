/* Usage: blur ROWS COLS. Times one configuration of a 3x3 box blur, and checks its output. */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LEAST_REPEATS = 3, BUDGET_MS = 2 };

/* The input has a border of one pixel, so a row of it is cols + 2 wide. */
static inline float around(const float *in, int cols, int y, int x) {
    const float *a = in + (size_t)y * (cols + 2) + x, *b = a + cols + 2, *c = b + cols + 2;
    return (a[0] + a[1] + a[2] + b[0] + b[1] + b[2] + c[0] + c[1] + c[2]) * (1.0f / 9);
}

__attribute__((noinline))
static void blur(const float *restrict in, float *restrict out, int rows, int cols) {
    int whole_rows = rows - rows % UNROLL, whole_cols = cols - cols % BLOCK;
    for (int y0 = 0; y0 < whole_rows; y0 += UNROLL)
        for (int x0 = 0; x0 < whole_cols; x0 += BLOCK)
            for (int x = x0; x < x0 + BLOCK; x++)
                for (int y = y0; y < y0 + UNROLL; y++)
                    out[(size_t)y * cols + x] = around(in, cols, y, x);
    /* What no whole tile covers is done a column at a time, which is slow. */
    for (int x = 0; x < cols; x++)
        for (int y = x < whole_cols ? whole_rows : 0; y < rows; y++)
            out[(size_t)y * cols + x] = around(in, cols, y, x);
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int is_right(const float *in, const float *out, int rows, int cols) {
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < cols; x++) {
            double sum = 0;
            for (int tap = 0; tap < 9; tap++)
                sum += in[(size_t)(y + tap / 3) * (cols + 2) + x + tap % 3];
            double error = out[(size_t)y * cols + x] - sum / 9;
            if (!(error > -1e-3 && error < 1e-3)) return 0;
        }
    return 1;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int rows = atoi(arguments[1]), cols = atoi(arguments[2]);
    size_t pixels = (size_t)(rows + 2) * (cols + 2);
    float *in = malloc(pixels * sizeof *in), *out = calloc(pixels, sizeof *out);
    if (!in || !out) {
        puts("{\"unsupported\": \"too little memory\"}");
        return 0;
    }
    for (size_t i = 0; i < pixels; i++) in[i] = 1 + i * 7919 % 251;

    blur(in, out, rows, cols);
    int correct = is_right(in, out, rows, cols);
    /* A disturbance only ever slows a run, so the fastest counts. */
    double best = 1e30, end = now_ms() + BUDGET_MS;
    for (int repeat = 0; repeat < LEAST_REPEATS || now_ms() < end; repeat++) {
        double start = now_ms();
        blur(in, out, rows, cols);
        double took = now_ms() - start;
        if (took < best) best = took;
    }
    printf("{\"latency_ms\": %g, \"correct\": %s}\n", best, correct ? "true" : "false");
    return 0;
}
