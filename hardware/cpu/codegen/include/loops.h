/* What a printed kernel needs around its vectors: indices, buffers, threads and the clock. */

#define TW_APART static __attribute__((noinline, noclone))
#if defined(__clang__)
#undef TW_APART
#define TW_APART static __attribute__((noinline))
#endif

/* Keeps an operand of several multiply-adds in a register. GCC would load it anew for each. */
TW_INLINE tw_vector tw_hold(tw_vector v) {
#if !defined(TW_PORTABLE)
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* Hides that windows overlap. GCC would keep elements for their next use, and spill the sums. */
TW_INLINE const void *tw_hide(const void *p) {
    __asm__ volatile("" : "+r"(p));
    return p;
}

TW_INLINE ptrdiff_t tw_least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* Rounds down. The divisor is positive. */
TW_INLINE ptrdiff_t tw_quotient(ptrdiff_t a, ptrdiff_t b) {
    return (b & (b - 1)) == 0 ? a >> __builtin_ctzll(b) : a / b - (a % b < 0);
}

/* The row that an index names, from `lowest` on. Any other is noted, and the first stands in. */
TW_INLINE ptrdiff_t tw_row(int64_t index, ptrdiff_t lowest, ptrdiff_t rows, int *stray) {
    if (__builtin_expect(index >= lowest && index < rows, 1)) return index < 0 ? index + rows : index;
    __atomic_store_n(stray, 1, __ATOMIC_RELAXED);
    return 0;
}

TW_INLINE int tw_thread(void) {
#if defined(_OPENMP)
    extern int omp_get_thread_num(void);
    return omp_get_thread_num();
#else
    return 0;
#endif
}

/* The calling thread's part of the workspace. */
TW_INLINE void *tw_share(void *workspace, ptrdiff_t offset, ptrdiff_t each) {
    return (char *)workspace + offset + tw_thread() * each;
}

/* Each thread has one run of a parallel loop's trips, so that it finds in its own cache what it
   fetched or stored before. Once that is done it helps the others, whom other load may slow. */
typedef struct { _Alignas(128) ptrdiff_t taken; } tw_queue;
typedef struct { ptrdiff_t trip, stop; int passed; } tw_turn;
static inline int tw_take(tw_queue *queues, int threads, ptrdiff_t trips, ptrdiff_t chunk,
                          tw_turn *turn) {
    if (++turn->trip < turn->stop) return 1;
    for (; turn->passed < threads; turn->passed++) {
        int owner = (tw_thread() + turn->passed) % threads;
        ptrdiff_t end = trips * (owner + 1) / threads;
        turn->trip = trips * owner / threads;
        turn->trip += __atomic_fetch_add(&queues[owner].taken, chunk, __ATOMIC_RELAXED);
        turn->stop = turn->trip + chunk < end ? turn->trip + chunk : end;
        if (turn->trip < end) return 1;
    }
    return 0;
}

#define TW_BUFFER(type, name, base, offset, bytes) type *name = (type *)((char *)base + offset)
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TW_SANITIZED
#endif
#endif
/* AddressSanitizer sees an overrun only between separate allocations. */
#if defined(__SANITIZE_ADDRESS__) || defined(TW_SANITIZED)
static inline void tw_release(void *p) { __builtin_free(*(void **)p); }
#undef TW_BUFFER
#define TW_BUFFER(type, name, base, offset, bytes) \
    __attribute__((cleanup(tw_release))) type *name = __builtin_malloc(bytes)
#endif

#define tw_mark(marks, n) (marks ? (void)(marks[n] = tw_seconds()) : (void)0)
#include <time.h>
static inline double tw_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
