/* Transcendental functions of vectors. cpu.toml states their errors, and
   benchmarks/cpu/vector_coefficients.py fits their polynomials. */

/* A step of Horner's rule. */
TW_INLINE tw_vector tw_step(tw_vector p, tw_vector x, float coefficient) {
    return tw_fma(p, x, tw_splat(coefficient));
}

TW_INLINE tw_vector tw_line(float slope, tw_vector x, float constant) {
    return tw_step(tw_splat(slope), x, constant);
}

/* 2^n * exp(r), where x = n * log(2) + r. A lane whose result is 0 is masked and not scaled down
   to it: on many processors, arithmetic that underflows is slow. */
TW_INLINE tw_vector tw_exp(tw_vector x) {
    const float lowest = -103.972076f, highest = 89;
#if defined(TW_AVX512)
    tw_ints nonzero = ~(x < lowest);
    x = tw_keep(nonzero, tw_at_most(tw_splat(highest), x));
#endif
    /* Adding 1.5 * 2^23 rounds to a whole number, and leaves n in the lowest bits. */
    tw_vector shifted = tw_line(1.442695f, x, 0x1.8p23f), n = shifted - 0x1.8p23f;
    /* The first part of log(2) is short, so its product is exact even without FMA. */
    tw_vector r = tw_fma(n, tw_splat(-1.4286068e-6f), tw_fma(n, tw_splat(-0x1.62e4p-1f), x));
    tw_vector p = tw_step(tw_line(0.008289483f, r, 0.041898157f), r, 0.1666765f);
    p = tw_step(tw_step(tw_step(p, r, 0.49999148f), r, 0.9999997f), r, 1);
#if defined(TW_AVX512)
    return tw_keep(nonzero, TW_X86(scalefps512_mask(p, n, p, -1, 4), _mm512_scalef_ps(p, n)));
#else
#if defined(TW_AVX2)
    /* Nearly always every result is normal, and n is only added to the exponent. */
    tw_ints far = ((tw_ints)x & 0x7fffffff) > (tw_ints)tw_splat(87);
    if (__builtin_expect(!TW_X86(movmskps256, _mm256_movemask_ps)((tw_vector)far), 1))
        return (tw_vector)((tw_bits)p + ((tw_bits)shifted << 23));
    if (TW_X86(movmskps256, _mm256_movemask_ps)((tw_vector)(x < lowest)) == 0xff)
        return tw_splat(0);
#endif
    /* 2^n may be no float, but its two halves are. Lanes out of range hold rubbish in p. */
    tw_ints above = x > highest, inside = ~(above | (x < lowest));
    tw_bits biased = (tw_bits)tw_keep(inside, shifted) + 2 * 127;
    tw_bits half = biased << 22 & 0x7f800000, rest = (biased << 23) - half;
    tw_vector y = tw_keep(inside, p) * (tw_vector)half * (tw_vector)rest;
    return (tw_vector)((tw_ints)y | (above & 0x7f800000));
#endif
}

/* n * log(2) + log(1 + f), where x = 2^n * (1 + f) and 1 + f is within a factor sqrt(2) of 1. */
TW_INLINE tw_vector tw_log(tw_vector x) {
    /* A denormal's bits, read as an integer, are 2^149 times its value. */
    tw_ints denormal = (tw_ints)x < 0x800000;
    tw_bits bits = (tw_bits)tw_select(denormal, tw_floats((tw_ints)x), x) - 0x3f3504f3;
    tw_vector n = tw_floats(((tw_ints)bits >> 23) - (denormal & 149));
    tw_vector f = (tw_vector)((bits & 0x7fffff) + 0x3f3504f3) - 1.0f, square = f * f;
    tw_vector p = tw_line(0.087394305f, f, -0.1430936f);
    p = tw_fma(p, square, tw_line(0.14916925f, f, -0.16570109f));
    p = tw_fma(p, square, tw_line(0.19962151f, f, -0.25001782f));
    p = tw_fma(p, square, tw_line(0.33333948f, f, -0.4999999f));
    tw_vector y = tw_fma(n, tw_splat(0.6931472f), tw_fma(p, square, f));
    tw_vector special = tw_select(x == 0.0f, tw_splat(-__builtin_inff()), x);
    special = (tw_vector)((tw_ints)special | (x < 0.0f));
    return tw_select((x > 0.0f) & (x < __builtin_inff()), y, special);
}

/* tanh and erf are x * P(s) / Q(s), where s is x * x up to the point at which they round to 1.
   Beyond it that grows with x, and this cuts it off. */
TW_INLINE tw_vector tw_saturated(tw_vector x, tw_vector p, tw_vector q) {
    return tw_at_least(tw_splat(-1), tw_at_most(tw_splat(1), x * p / q));
}

TW_INLINE tw_vector tw_tanh(tw_vector x) {
    tw_vector s = tw_at_most(tw_splat(81), x * x);
    tw_vector p = tw_step(tw_line(1.3428308e-8f, s, 2.066425e-5f), s, 0.0034990343f);
    tw_vector q = tw_step(tw_line(7.8073003e-7f, s, 0.00032912014f), s, 0.02589021f);
    p = tw_step(tw_step(p, s, 0.13383968f), s, 1);
    q = tw_step(tw_step(q, s, 0.4671729f), s, 1);
    return tw_saturated(x, p, q);
}

TW_INLINE tw_vector tw_erf(tw_vector x) {
    tw_vector s = tw_at_most(tw_splat(15.21f), x * x);
    tw_vector p = tw_step(tw_line(1.7675425e-6f, s, 0.00028626964f), s, 0.0043792827f);
    tw_vector q = tw_step(tw_line(3.522965e-5f, s, 0.0012878195f), s, 0.016214091f);
    p = tw_step(tw_step(tw_step(p, s, 0.05461701f), s, 0.20638832f), s, 1.1283791f);
    q = tw_step(tw_step(tw_step(q, s, 0.12049087f), s, 0.5162386f), s, 1);
    return tw_saturated(x, p, q);
}

/* These go lane by lane through the C library. */
#define TW_LIBM static __attribute__((noinline, const, unused))

TW_LIBM tw_vector tw_sin(tw_vector x) {
    for (int l = 0; l < TW_LANES; l++) x[l] = __builtin_sinf(x[l]);
    return x;
}

TW_LIBM tw_vector tw_cos(tw_vector x) {
    for (int l = 0; l < TW_LANES; l++) x[l] = __builtin_cosf(x[l]);
    return x;
}

TW_LIBM tw_vector tw_power(tw_vector x, tw_vector exponent) {
    for (int l = 0; l < TW_LANES; l++) x[l] = __builtin_powf(x[l], exponent[l]);
    return x;
}
