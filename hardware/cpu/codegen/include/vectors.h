/* Vectors of float32, and the choice of instruction set.

   prelude.py copies from these headers only the paragraphs that a kernel needs, so a paragraph
   has no blank line inside it and uses only what is defined above it. */

#include <stddef.h>
#include <stdint.h>
#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define TW_HAS_AVX2
#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define TW_HAS_AVX512
#endif
#endif
/* Code that fixes TW_LANES runs anywhere: without the matching instructions, only slower. */
#ifndef TW_LANES
#if defined(TW_HAS_AVX512)
#define TW_LANES 16
#elif defined(TW_HAS_AVX2)
#define TW_LANES 8
#else
#define TW_LANES 4
#endif
#endif
#if TW_LANES == 16 && defined(TW_HAS_AVX512)
#define TW_AVX512
#elif TW_LANES == 8 && defined(TW_HAS_AVX2)
#define TW_AVX2
#else
#define TW_PORTABLE
#pragma GCC diagnostic ignored "-Wpsabi"
#endif
/* An instruction, spelt twice: GCC takes longer to read immintrin.h than to compile a kernel,
   and Clang's builtins change between releases. */
#if defined(TW_PORTABLE)
#elif defined(__clang__) || defined(TW_INTRINSICS)
#include <immintrin.h>
#define TW_X86(builtin, intrinsic) intrinsic
#else
#define TW_X86(builtin, intrinsic) __builtin_ia32_##builtin
#endif
#define TW_INLINE static inline __attribute__((always_inline, unused))
#define TW_OF(type, count) type __attribute__((vector_size((count) * sizeof(type))))
#define TW_FOUR(f, l) f((l)), f((l + 1)), f((l + 2)), f((l + 3))
#if TW_LANES == 16
#define TW_EACH(f) TW_FOUR(f, 0), TW_FOUR(f, 4), TW_FOUR(f, 8), TW_FOUR(f, 12)
#elif TW_LANES == 8
#define TW_EACH(f) TW_FOUR(f, 0), TW_FOUR(f, 4)
#else
#define TW_EACH(f) TW_FOUR(f, 0)
#endif
typedef TW_OF(float, TW_LANES) tw_vector;
typedef TW_OF(int, TW_LANES) tw_ints;
typedef TW_OF(unsigned, TW_LANES) tw_bits;
typedef uint16_t tw_bf16;
typedef uint16_t tw_f16;

TW_INLINE tw_vector tw_splat(float x) {
#define TW_LANE(l) x
    return (tw_vector){TW_EACH(TW_LANE)};
#undef TW_LANE
}

TW_INLINE tw_ints tw_numbers(void) { return (tw_ints){TW_EACH()}; }

TW_INLINE tw_vector tw_iota(void) { return (tw_vector){TW_EACH()}; }

/* A mask has all bits or none set in each lane, as a comparison of vectors gives it. */
TW_INLINE tw_vector tw_select(tw_ints mask, tw_vector yes, tw_vector no) {
    return (tw_vector)((tw_ints)no ^ (((tw_ints)no ^ (tw_ints)yes) & mask));
}

TW_INLINE tw_vector tw_keep(tw_ints mask, tw_vector v) {
#if defined(TW_AVX2) /* GCC would make it a blend, which is dearer */
    return TW_X86(andps256, _mm256_and_ps)((tw_vector)mask, v);
#else
    return (tw_vector)(mask & (tw_ints)v);
#endif
}

TW_INLINE tw_ints tw_span(int first, int stop) {
    return (tw_numbers() >= first) & (tw_numbers() < stop);
}

TW_INLINE tw_vector tw_between(tw_vector v, int first, int stop, float fill) {
    return tw_select(tw_span(first, stop), v, tw_splat(fill));
}

/* The lanes outside first..stop-1 are zero in v. */
TW_INLINE tw_vector tw_filled(tw_vector v, int first, int stop, float fill) {
    return (tw_vector)((tw_ints)v | (~tw_span(first, stop) & (tw_ints)tw_splat(fill)));
}

TW_INLINE tw_vector tw_fma(tw_vector a, tw_vector b, tw_vector c) {
#if defined(TW_AVX512)
    return TW_X86(vfmaddps512_mask(a, b, c, -1, 4), _mm512_fmadd_ps(a, b, c));
#elif defined(TW_AVX2)
    return TW_X86(vfmaddps256, _mm256_fmadd_ps)(a, b, c);
#elif defined(__aarch64__) && TW_LANES == 4
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
    return c;
#elif defined(__FP_FAST_FMAF) || defined(__FMA__)
#define TW_LANE(l) __builtin_fmaf(a[l], b[l], c[l])
    return (tw_vector){TW_EACH(TW_LANE)};
#undef TW_LANE
#else
    return a * b + c;
#endif
}

/* The greater of the two, or v if either is NaN. */
TW_INLINE tw_vector tw_at_least(tw_vector bound, tw_vector v) {
#if defined(TW_AVX512)
    return TW_X86(maxps512_mask(bound, v, v, -1, 4), _mm512_max_ps(bound, v));
#elif defined(TW_AVX2)
    return TW_X86(maxps256, _mm256_max_ps)(bound, v);
#else
    return tw_select(bound > v, bound, v);
#endif
}

/* The lesser of the two, or v if either is NaN. */
TW_INLINE tw_vector tw_at_most(tw_vector bound, tw_vector v) {
#if defined(TW_AVX512)
    return TW_X86(minps512_mask(bound, v, v, -1, 4), _mm512_min_ps(bound, v));
#elif defined(TW_AVX2)
    return TW_X86(minps256, _mm256_min_ps)(bound, v);
#else
    return tw_select(bound < v, bound, v);
#endif
}

/* A mask's set lanes are NaNs. For a constant operand the test folds away. */
TW_INLINE tw_vector tw_maximum(tw_vector a, tw_vector b) {
    if (__builtin_constant_p(a[0])) return (tw_vector)((tw_ints)tw_at_least(a, b) | (a != a));
    return (tw_vector)((tw_ints)tw_at_least(b, a) | (b != b));
}

TW_INLINE tw_vector tw_minimum(tw_vector a, tw_vector b) {
    if (__builtin_constant_p(a[0])) return (tw_vector)((tw_ints)tw_at_most(a, b) | (a != a));
    return (tw_vector)((tw_ints)tw_at_most(b, a) | (b != b));
}

TW_INLINE tw_vector tw_add(tw_vector a, tw_vector b) { return a + b; }

TW_INLINE tw_vector tw_multiply(tw_vector a, tw_vector b) { return a * b; }

TW_INLINE tw_vector tw_divide(tw_vector a, tw_vector b) { return a / b; }

TW_INLINE tw_vector tw_reciprocal(tw_vector v) { return 1.0f / v; }

TW_INLINE tw_vector tw_sqrt(tw_vector v) {
#if defined(TW_AVX512)
    return TW_X86(sqrtps512_mask(v, v, -1, 4), _mm512_sqrt_ps(v));
#elif defined(TW_AVX2)
    return TW_X86(sqrtps256, _mm256_sqrt_ps)(v);
#else
#define TW_LANE(l) __builtin_sqrtf(v[l])
    return (tw_vector){TW_EACH(TW_LANE)};
#undef TW_LANE
#endif
}

TW_INLINE tw_vector tw_truth(tw_ints mask) { return (tw_vector)(mask & (tw_ints)tw_splat(1)); }

TW_INLINE tw_vector tw_less(tw_vector a, tw_vector b) { return tw_truth(a < b); }

TW_INLINE tw_vector tw_less_equal(tw_vector a, tw_vector b) { return tw_truth(a <= b); }

TW_INLINE tw_vector tw_equal(tw_vector a, tw_vector b) { return tw_truth(a == b); }

TW_INLINE tw_vector tw_not_equal(tw_vector a, tw_vector b) { return tw_truth(a != b); }

TW_INLINE tw_vector tw_isnan(tw_vector v) { return tw_truth(v != v); }

TW_INLINE tw_vector tw_where(tw_vector truth, tw_vector yes, tw_vector no) {
    return tw_select(truth != 0.0f, yes, no);
}

TW_INLINE tw_vector tw_floats(tw_ints v) { return __builtin_convertvector(v, tw_vector); }

TW_INLINE tw_ints tw_truncated(tw_vector v) { return __builtin_convertvector(v, tw_ints); }

TW_INLINE tw_vector tw_floor(tw_vector v) {
#if defined(TW_AVX512)
    return TW_X86(rndscaleps_mask(v, 9, v, -1, 4), _mm512_roundscale_ps(v, 9));
#elif defined(TW_AVX2)
    return TW_X86(roundps256(v, 9), _mm256_round_ps(v, 9));
#else
    tw_ints small = (tw_vector)((tw_bits)v & 0x7fffffff) < 0x1p23f; /* the rest are whole */
    tw_vector whole = tw_floats(tw_truncated(tw_keep(small, v)));
    whole -= tw_truth(whole > v);
    return tw_select(small, (tw_vector)((tw_bits)whole | ((tw_bits)v & 0x80000000)), v);
#endif
}
