/* Arithmetic in int32 and float64, for results that must be NumPy's to the bit.

   An int32 travels as its bits in a float, so that everything that only moves lanes serves it too. */

TW_INLINE tw_vector tw_rint(tw_vector v) {
#if defined(TW_AVX512)
    return TW_X86(rndscaleps_mask(v, 8, v, -1, 4), _mm512_roundscale_ps(v, 8));
#elif defined(TW_AVX2)
    return TW_X86(roundps256(v, 8), _mm256_round_ps(v, 8));
#else
    /* Floats from 2^23 on are whole, so adding that rounds, with ties to even. */
    tw_bits sign = (tw_bits)v & 0x80000000;
    tw_vector size = (tw_vector)((tw_bits)v ^ sign);
    return (tw_vector)((tw_bits)tw_select(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size) | sign);
#endif
}

TW_INLINE tw_vector tw_in_f32(tw_vector v) { return v; }

TW_INLINE tw_vector tw_in_f64(tw_vector v) { return v; }

TW_INLINE float tw_integer(int value) { return ((tw_vector)(tw_ints){value})[0]; }

#define tw_i32_load_i32(p, stride, count) tw_load_f32(p, stride, count)

#define tw_i32_load_between_i32(...) tw_load_between_f32(__VA_ARGS__)

#define tw_i32_load_i8(p, stride, count) \
    (tw_vector)(TW_IS(stride, 0) && TW_ALL(0, count) ? (tw_ints){0} + *(p) \
                : tw_widen_bytes(tw_read_bytes(p, stride, 0, count)))

#define tw_i32_load_between_i8(p, stride, first, stop, fill) \
    tw_filled((tw_vector)tw_widen_bytes(tw_read_bytes(p, stride, first, stop)), first, stop, fill)

#define tw_i32_store_i32(...) tw_store_f32(__VA_ARGS__)

#define tw_i32_stream_i32(...) tw_stream_f32(__VA_ARGS__)

#define tw_i32_store_i8(p, stride, count, ...) \
    tw_write_bytes(p, stride, count, tw_narrow_bytes((tw_ints)(__VA_ARGS__)))

TW_INLINE tw_vector tw_i32_to_u8(tw_vector v) { return (tw_vector)((tw_bits)v & 0xff); }

#define tw_i32_load_u8(...) tw_i32_to_u8(tw_i32_load_i8(__VA_ARGS__))

#define tw_i32_load_between_u8(p, stride, first, stop, fill) \
    tw_filled(tw_i32_to_u8(tw_i32_load_between_i8(p, stride, first, stop, 0)), first, stop, fill)

#define tw_i32_store_u8(...) tw_i32_store_i8(__VA_ARGS__)

TW_INLINE tw_vector tw_i32_to_i32(tw_vector v) { return v; }

TW_INLINE tw_vector tw_f32_from_i32(tw_vector v) { return tw_floats((tw_ints)v); }

TW_INLINE tw_vector tw_i32_from_f32(tw_vector v) { return (tw_vector)tw_truncated(v); }

TW_INLINE tw_vector tw_i32_to_i8(tw_vector v) { return (tw_vector)((tw_ints)((tw_bits)v << 24) >> 24); }

TW_INLINE tw_vector tw_i32_add(tw_vector a, tw_vector b) { return (tw_vector)((tw_bits)a + (tw_bits)b); }

TW_INLINE tw_vector tw_i32_multiply(tw_vector a, tw_vector b) { return (tw_vector)((tw_bits)a * (tw_bits)b); }

TW_INLINE tw_vector tw_i32_maximum(tw_vector a, tw_vector b) { return tw_select((tw_ints)a > (tw_ints)b, a, b); }

TW_INLINE tw_vector tw_i32_minimum(tw_vector a, tw_vector b) { return tw_select((tw_ints)a < (tw_ints)b, a, b); }

TW_INLINE tw_vector tw_i32_floor(tw_vector v) { return v; }

TW_INLINE tw_vector tw_i32_rint(tw_vector v) { return v; }

TW_INLINE tw_vector tw_i32_where(tw_vector truth, tw_vector yes, tw_vector no) { return tw_where(truth, yes, no); }

TW_INLINE tw_vector tw_i32_less(tw_vector a, tw_vector b) { return tw_truth((tw_ints)a < (tw_ints)b); }

TW_INLINE tw_vector tw_i32_less_equal(tw_vector a, tw_vector b) { return tw_truth((tw_ints)a <= (tw_ints)b); }

TW_INLINE tw_vector tw_i32_equal(tw_vector a, tw_vector b) { return tw_truth((tw_ints)a == (tw_ints)b); }

TW_INLINE tw_vector tw_i32_not_equal(tw_vector a, tw_vector b) { return tw_truth((tw_ints)a != (tw_ints)b); }

TW_INLINE float tw_i32_reduce_add(tw_vector v) { TW_REDUCE(tw_i32_add, v); }

TW_INLINE float tw_i32_reduce_maximum(tw_vector v) { TW_REDUCE(tw_i32_maximum, v); }

TW_INLINE float tw_i32_reduce_minimum(tw_vector v) { TW_REDUCE(tw_i32_minimum, v); }

typedef TW_OF(double, TW_LANES / 2) tw_half;

typedef TW_OF(long long, TW_LANES / 2) tw_half_bits;

/* Two registers. GCC would compare the lanes of one vector of twice the width one by one. */
#define tw_doubles struct tw_halved
struct tw_halved { tw_half low, high; };

#define TW_DOUBLES(v) \
    union { TW_OF(double, TW_LANES) all; tw_doubles halves; } both; \
    both.all = __builtin_convertvector(v, TW_OF(double, TW_LANES)); \
    return both.halves

#define TW_NARROWED(v, type) \
    union { TW_OF(type, TW_LANES / 2) halves[2]; tw_vector all; } both; \
    both.halves[0] = __builtin_convertvector(v.low, TW_OF(type, TW_LANES / 2)); \
    both.halves[1] = __builtin_convertvector(v.high, TW_OF(type, TW_LANES / 2)); \
    return both.all

TW_INLINE tw_doubles tw_f64_from_f32(tw_vector v) { TW_DOUBLES(v); }

TW_INLINE tw_doubles tw_f64_from_i32(tw_vector v) { TW_DOUBLES((tw_ints)v); }

TW_INLINE tw_vector tw_f32_from_f64(tw_doubles v) { TW_NARROWED(v, float); }

TW_INLINE tw_vector tw_i32_from_f64(tw_doubles v) { TW_NARROWED(v, int); }

TW_INLINE tw_doubles tw_f64_splat(double x) { return (tw_doubles){x - (tw_half){0}, x - (tw_half){0}}; }

TW_INLINE tw_half tw_half_select(tw_half_bits mask, tw_half yes, tw_half no) {
    return (tw_half)((mask & (tw_half_bits)yes) | (~mask & (tw_half_bits)no));
}

/* `yes` in the lanes where `a test b`, and `no` in the others. */
#define TW_IF(a, test, b, yes, no) \
    (tw_doubles){tw_half_select(a.low test b.low, yes.low, no.low), \
                 tw_half_select(a.high test b.high, yes.high, no.high)}

TW_INLINE tw_doubles tw_f64_add(tw_doubles a, tw_doubles b) { return (tw_doubles){a.low + b.low, a.high + b.high}; }

TW_INLINE tw_doubles tw_f64_multiply(tw_doubles a, tw_doubles b) { return (tw_doubles){a.low * b.low, a.high * b.high}; }

TW_INLINE tw_doubles tw_f64_ratio(tw_doubles a, tw_doubles b) { return (tw_doubles){a.low / b.low, a.high / b.high}; }

TW_INLINE tw_doubles tw_f64_maximum(tw_doubles a, tw_doubles b) {
    tw_doubles larger = TW_IF(a, <, b, b, a);
    return TW_IF(b, !=, b, b, larger);
}

TW_INLINE tw_doubles tw_f64_minimum(tw_doubles a, tw_doubles b) {
    tw_doubles smaller = TW_IF(b, <, a, b, a);
    return TW_IF(b, !=, b, b, smaller);
}

TW_INLINE tw_half tw_half_rint(tw_half v) {
    tw_half_bits sign = (tw_half_bits)v & INT64_MIN;
    tw_half size = (tw_half)((tw_half_bits)v ^ sign);
    return (tw_half)((tw_half_bits)tw_half_select(size < 0x1p52, size + 0x1p52 - 0x1p52, size) | sign);
}

TW_INLINE tw_doubles tw_f64_rint(tw_doubles v) { return (tw_doubles){tw_half_rint(v.low), tw_half_rint(v.high)}; }

TW_INLINE tw_doubles tw_f64_floor(tw_doubles v) {
    tw_doubles near = tw_f64_rint(v), below = tw_f64_add(near, tw_f64_splat(-1));
    return TW_IF(v, <, near, below, near);
}

TW_INLINE tw_doubles tw_f64_where(tw_vector truth, tw_doubles yes, tw_doubles no) {
    return TW_IF(tw_f64_from_f32(truth), !=, tw_f64_splat(0), yes, no);
}

#define TW_TRUTH(a, test, b) return tw_f32_from_f64(TW_IF(a, test, b, tw_f64_splat(1), tw_f64_splat(0)))

TW_INLINE tw_vector tw_f64_less(tw_doubles a, tw_doubles b) { TW_TRUTH(a, <, b); }

TW_INLINE tw_vector tw_f64_less_equal(tw_doubles a, tw_doubles b) { TW_TRUTH(a, <=, b); }

TW_INLINE tw_vector tw_f64_equal(tw_doubles a, tw_doubles b) { TW_TRUTH(a, ==, b); }

TW_INLINE tw_vector tw_f64_not_equal(tw_doubles a, tw_doubles b) { TW_TRUTH(a, !=, b); }

/* Python's % and //, which follow from the exact remainder that fmod gives. */
#define TW_MODULO(type, fmod, a, b) \
    type rest = fmod(a, b), below = rest != 0 && (rest < 0) != (b < 0)

TW_LIBM double tw_double_residue(double a, double b) {
    TW_MODULO(double, __builtin_fmod, a, b);
    return below ? rest + b : rest;
}

TW_LIBM double tw_double_quotient(double a, double b) {
    TW_MODULO(double, __builtin_fmod, a, b);
    return b ? __builtin_ceil((a - rest) / b - below - 0.5) : a / b;
}

/* Where the quotient is small, float64 holds it and its product with b exactly. */
#define TW_IS_SMALL(whole, b) (__builtin_fabs(whole) < 0x1p21 && __builtin_isfinite(b))

TW_LIBM tw_vector tw_residue(tw_vector a, tw_vector b) {
    for (int l = 0; l < TW_LANES; l++) {
        double whole = __builtin_floor((double)a[l] / b[l]);
        a[l] = TW_IS_SMALL(whole, b[l]) ? a[l] - whole * b[l] : tw_double_residue(a[l], b[l]);
    }
    return a;
}

TW_LIBM float tw_large_quotient(float a, float b) {
    TW_MODULO(float, __builtin_fmodf, a, b);
    return b ? __builtin_ceil((a - rest) / b - below - 0.5) : a / b;
}

TW_LIBM tw_vector tw_floor_quotient(tw_vector a, tw_vector b) {
    for (int l = 0; l < TW_LANES; l++) {
        double whole = __builtin_floor((double)a[l] / b[l]);
        a[l] = TW_IS_SMALL(whole, b[l]) ? whole : tw_large_quotient(a[l], b[l]);
    }
    return a;
}

#define TW_EACH_DOUBLE(f, a, b) \
    for (int l = 0; l < TW_LANES / 2; l++) \
        a.low[l] = f(a.low[l], b.low[l]), a.high[l] = f(a.high[l], b.high[l]); \
    return a

TW_INLINE tw_doubles tw_f64_residue(tw_doubles a, tw_doubles b) { TW_EACH_DOUBLE(tw_double_residue, a, b); }

TW_INLINE tw_doubles tw_f64_quotient(tw_doubles a, tw_doubles b) { TW_EACH_DOUBLE(tw_double_quotient, a, b); }
