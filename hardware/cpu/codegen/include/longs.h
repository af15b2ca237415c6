/* Arithmetic in int64, for indices and masks. The compiler splits its vectors into registers. */

typedef TW_OF(int64_t, TW_LANES) tw_longs;
#pragma GCC diagnostic ignored "-Wpsabi"

typedef TW_OF(uint64_t, TW_LANES) tw_long_bits;

TW_INLINE tw_longs tw_i64_splat(int64_t x) { return (tw_longs){0} + x; }

TW_INLINE tw_longs tw_i64_to_i64(tw_longs v) { return v; }

TW_INLINE tw_longs tw_i64_from_i32(tw_vector v) { return __builtin_convertvector((tw_ints)v, tw_longs); }

TW_INLINE tw_longs tw_i64_from_f32(tw_vector v) { return __builtin_convertvector(v, tw_longs); }

TW_INLINE tw_vector tw_i32_from_i64(tw_longs v) { return (tw_vector)__builtin_convertvector(v, tw_ints); }

TW_INLINE tw_vector tw_f32_from_i64(tw_longs v) { return __builtin_convertvector(v, tw_vector); }

TW_INLINE tw_doubles tw_f64_from_i64(tw_longs v) { TW_DOUBLES(v); }

TW_INLINE tw_longs tw_i64_from_f64(tw_doubles v) {
    union { tw_doubles halves; TW_OF(double, TW_LANES) all; } both = {v};
    return __builtin_convertvector(both.all, tw_longs);
}

TW_INLINE tw_longs tw_i64_select(tw_longs mask, tw_longs yes, tw_longs no) { return (mask & yes) | (~mask & no); }

TW_INLINE tw_longs tw_i64_where(tw_vector truth, tw_longs yes, tw_longs no) {
    return tw_i64_select(tw_i64_from_i32((tw_vector)(truth != 0.0f)), yes, no);
}

TW_INLINE tw_longs tw_i64_between(tw_longs v, int first, int stop, int64_t fill) {
    return tw_i64_where(tw_truth(tw_span(first, stop)), v, tw_i64_splat(fill));
}

TW_INLINE tw_longs tw_i64_add(tw_longs a, tw_longs b) { return (tw_longs)((tw_long_bits)a + (tw_long_bits)b); }

TW_INLINE tw_longs tw_i64_multiply(tw_longs a, tw_longs b) { return (tw_longs)((tw_long_bits)a * (tw_long_bits)b); }

/* All bits are set where a < b. GCC would compare the lanes of so wide a vector one by one. */
TW_INLINE tw_longs tw_i64_below(tw_longs a, tw_longs b) {
    tw_longs gap = (tw_longs)((tw_long_bits)a - (tw_long_bits)b);
    return (gap ^ ((a ^ b) & (gap ^ a))) >> 63;
}

TW_INLINE tw_longs tw_i64_maximum(tw_longs a, tw_longs b) { return tw_i64_select(tw_i64_below(a, b), b, a); }

TW_INLINE tw_longs tw_i64_minimum(tw_longs a, tw_longs b) { return tw_i64_select(tw_i64_below(a, b), a, b); }

TW_INLINE tw_longs tw_i64_floor(tw_longs v) { return v; }

TW_INLINE tw_longs tw_i64_rint(tw_longs v) { return v; }

TW_INLINE tw_vector tw_i64_less(tw_longs a, tw_longs b) { return tw_truth((tw_ints)tw_i32_from_i64(tw_i64_below(a, b))); }

TW_INLINE tw_vector tw_i64_less_equal(tw_longs a, tw_longs b) { return 1 - tw_i64_less(b, a); }

TW_INLINE tw_vector tw_i64_not_equal(tw_longs a, tw_longs b) { return tw_i64_less(a, b) + tw_i64_less(b, a); }

TW_INLINE tw_vector tw_i64_equal(tw_longs a, tw_longs b) { return 1 - tw_i64_not_equal(a, b); }

TW_INLINE tw_longs tw_i64_lane(tw_longs v, int l) { return tw_i64_splat(v[l]); }

TW_INLINE tw_longs tw_i64_shift(tw_longs v, int by, int64_t fill) {
    for (int l = TW_LANES - 1; l >= 0; l--) v[l] = l < by ? fill : v[l - by];
    return v;
}

#define TW_REDUCE_LONGS(next) \
    int64_t total = v[0]; \
    for (int l = 1; l < TW_LANES; l++) total = next; \
    return total

TW_INLINE int64_t tw_i64_reduce_add(tw_longs v) { TW_REDUCE_LONGS((uint64_t)total + v[l]); }

TW_INLINE int64_t tw_i64_reduce_maximum(tw_longs v) { TW_REDUCE_LONGS(v[l] > total ? v[l] : total); }

TW_INLINE int64_t tw_i64_reduce_minimum(tw_longs v) { TW_REDUCE_LONGS(v[l] < total ? v[l] : total); }

TW_INLINE tw_longs tw_i64_load_between_i64(const int64_t *p, ptrdiff_t stride, int first, int stop, int64_t fill) {
    if (TW_IS(stride, 0) && TW_ALL(first, stop)) return tw_i64_splat(*p);
    tw_longs v = tw_i64_splat(fill);
    if (TW_IS(stride, 1) && TW_ALL(first, stop)) __builtin_memcpy(&v, p, sizeof v);
    else for (int l = tw_clamped(first); l < tw_clamped(stop); l++) v[l] = p[l * stride];
    return v;
}

#define tw_i64_load_i64(p, stride, count) tw_i64_load_between_i64(p, stride, 0, count, 0)

TW_INLINE void tw_i64_store_i64(int64_t *p, ptrdiff_t stride, int count, tw_longs v) {
    if (TW_IS(stride, 1) && count >= TW_LANES) __builtin_memcpy(p, &v, sizeof v);
    else for (int l = 0; l < tw_clamped(count); l++) p[l * stride] = v[l];
}
