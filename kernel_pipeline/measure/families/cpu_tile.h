/* The register tile that the fp32 kernels share. They run on one thread.
 *
 * TILE_M × TILE_N sums stay in vector registers while TILE_K terms are added. A tile that is too
 * small leaves the FMA units waiting on loads; one that is too large spills, or is mostly padding.
 * Set at build time: TILE_M, TILE_N, TILE_K, A_ROW_MAJOR, B_ROW_MAJOR.
 */
#include <stddef.h>
#include <string.h>

#if defined(__AVX512F__) && TILE_N % 16 == 0
#define LANES 16
#elif defined(__AVX__) && TILE_N % 8 == 0
#define LANES 8
#else
#define LANES 4
#endif
#define VECTORS (TILE_N / LANES)
#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define UNROLLED _Pragma("GCC unroll 32")

_Static_assert(TILE_N % LANES == 0, "TILE_N must be a multiple of 4");

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static inline void multiply_tile(const float *const rows[TILE_M], size_t a_step, const float *panel,
                                 size_t panel_step, int depth, float *c, size_t c_step, int height,
                                 int width, int add) {
    vector sums[TILE_M][VECTORS];
    UNROLLED for (int i = 0; i < TILE_M; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] = (vector){0};

    for (int p = 0; p < depth; p++) {
        const unaligned *b = (const unaligned *)(panel + p * panel_step);
        UNROLLED for (int i = 0; i < TILE_M; i++) {
            float a = rows[i][p * a_step];
            UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] += a * b[j];
        }
    }

    UNROLLED for (int i = 0; i < TILE_M; i++) {
        if (i >= height) continue;
        float *row = c + i * c_step;
        if (width == TILE_N) {
            unaligned *out = (unaligned *)row;
            UNROLLED for (int j = 0; j < VECTORS; j++) {
                if (add) sums[i][j] += out[j];
                out[j] = sums[i][j];
            }
        } else {
            float edge[TILE_N];
            UNROLLED for (int j = 0; j < VECTORS; j++) ((unaligned *)edge)[j] = sums[i][j];
            for (int j = 0; j < width; j++) row[j] = add ? row[j] + edge[j] : edge[j];
        }
    }
}

static void pack(float *panel, const float *b, size_t n, size_t k, int depth, int width) {
    if (width < TILE_N) memset(panel, 0, sizeof(float) * depth * TILE_N);
    for (int p = 0; p < depth; p++)
        for (int j = 0; j < width; j++) panel[p * TILE_N + j] = b[B_ROW_MAJOR ? p * n + j : j * k + p];
}
