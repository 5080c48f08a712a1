/* C = A × B. */
#include "cpu_tile.h"

void gemm(void **arguments) {
    const float *a = *(float **)arguments[0], *b = *(float **)arguments[1];
    float *c = *(float **)arguments[2];
    size_t m = *(int *)arguments[3], n = *(int *)arguments[4], k = *(int *)arguments[5];
    float packed[TILE_K * TILE_N] __attribute__((aligned(64)));

    for (size_t k0 = 0; k0 < k; k0 += TILE_K) {
        int depth = MIN(TILE_K, k - k0);
        for (size_t n0 = 0; n0 < n; n0 += TILE_N) {
            int width = MIN(TILE_N, n - n0);
            const float *panel = b + (B_ROW_MAJOR ? k0 * n + n0 : n0 * k + k0);
            size_t panel_step = n;
            /* Packing pays only if the panel is used several times. */
            if (!B_ROW_MAJOR || width < TILE_N || m > 4 * TILE_M) {
                pack(packed, panel, n, k, depth, width);
                panel = packed;
                panel_step = TILE_N;
            }
            for (size_t m0 = 0; m0 < m; m0 += TILE_M) {
                const float *rows[TILE_M];
                for (int i = 0; i < TILE_M; i++) {
                    size_t row = MIN(m0 + i, m - 1); /* past the edge: computed, never stored */
                    rows[i] = a + (A_ROW_MAJOR ? row * k + k0 : k0 * m + row);
                }
                multiply_tile(rows, A_ROW_MAJOR ? 1 : m, panel, panel_step, depth, c + m0 * n + n0, n,
                              MIN(TILE_M, m - m0), width, k0 > 0);
            }
        }
    }
}
