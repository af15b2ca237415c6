/* Loops that do nothing but multiply-adds, or nothing but move bytes. peaks.py defines the
   capital names. Each thread times many short samples of its own, so none waits for another. */
#include <stddef.h>
#include <stdint.h>
#include <time.h>

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES), may_alias));
#define UNROLLED _Pragma("GCC unroll 32")
#define CHAINS (REGISTERS - 4)
#define STREAMS 8 /* main memory is faster for several at once */
#define SAMPLE_BYTES (1 << 19)

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (now.tv_sec % 100000) + now.tv_nsec;
}

static void multiply_adds(float *rates) {
    enum { TRIPS = 10000 };
    volatile floats factor = (floats){0} + 0.5f, kept = factor;
    for (int sample = 0; sample < SAMPLES; sample++) {
        double began = nanoseconds();
        floats by = factor, plus = factor, sums[CHAINS];
        UNROLLED for (int n = 0; n < CHAINS; n++) sums[n] = kept;
        for (int trip = 0; trip < TRIPS; trip++)
            UNROLLED for (int n = 0; n < CHAINS; n++) sums[n] = sums[n] * by + plus;
        UNROLLED for (int n = 0; n < CHAINS; n++) kept = sums[n];
        rates[sample] = (double)TRIPS * CHAINS * LANES / (nanoseconds() - began);
    }
}

/* Streams lie `apart` vectors from each other. The last `written` of them are stored to. */
static inline __attribute__((always_inline)) void stream(
    words *at, size_t apart, size_t count, const int streams, const int written) {
    words seen[STREAMS] = {{0}};
    for (size_t n = 0; n < count; n += STREAMS / streams)
        UNROLLED for (int k = 0; k < STREAMS; k++) {
            words *place = at + k % streams * apart + n + k / streams;
            if (k % streams < streams - written) seen[k] ^= *place;
            else *place = seen[k - 1];
        }
    volatile words kept;
    UNROLLED for (int k = 0; k < STREAMS; k++) kept = seen[k];
    (void)kept;
}

/* Goes round and round `bytes` of memory. The first round only brings them into the caches. */
static inline __attribute__((always_inline)) void traffic(
    float *rates, words *memory, size_t bytes, const int streams, const int written) {
    size_t length = bytes / streams / sizeof(words), most = SAMPLE_BYTES / streams / sizeof(words);
    size_t apart = length + STAGGER / sizeof(words), piece = length < most ? length : most, at = 0;
    stream(memory, apart, length, streams, written);
    for (int sample = 0; sample < SAMPLES; sample++) {
        double began = nanoseconds();
        for (size_t done = 0; done < most; done += piece) {
            stream(memory + at, apart, piece, streams, written);
            at = at + piece < length ? at + piece : 0;
        }
        rates[sample] = SAMPLE_BYTES / (nanoseconds() - began);
    }
}

/* The result is [threads][1 + PATTERNS * sizes][SAMPLES]: work for each nanosecond. */
void tw_kernel_0(void *const *tensors, char *workspace, int threads, double *marks) {
    static const size_t sizes[] = {SIZES};
    const size_t count = sizeof sizes / sizeof *sizes;
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int thread = 0; thread < threads; thread++) {
        float *rates = (float *)tensors[0] + thread * (1 + PATTERNS * count) * SAMPLES;
        words *memory = (words *)(workspace + (size_t)thread * SHARE);
        multiply_adds(rates);
        for (size_t n = 0; n < count; n++) {
            traffic(rates += SAMPLES, memory, sizes[n], 1, 0);
            traffic(rates += SAMPLES, memory, sizes[n], STREAMS, 0);
            traffic(rates += SAMPLES, memory, sizes[n], 2, 1);
            traffic(rates += SAMPLES, memory, sizes[n], 4, 1);
        }
    }
}
