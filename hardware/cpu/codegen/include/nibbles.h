/* Four-bit integers, two to a byte. They are addressed by a tensor's start and a position. */

/* Each lands in the top four bits of its lane, above bits that mean nothing. */
TW_INLINE tw_bits tw_read_nibbles(const uint8_t *p, ptrdiff_t at, ptrdiff_t stride, int first, int stop) {
    tw_bits v = {0};
    if (TW_IS(stride, 0) && TW_ALL(first, stop)) return v + ((unsigned)p[at >> 1] << (28 - 4 * (at & 1)));
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    if (TW_IS(stride, 1) && first <= 0 && stop >= TW_LANES && !(at & 1)) {
        uint64_t run = 0;
        __builtin_memcpy(&run, p + (at >> 1), TW_LANES / 2);
        tw_vector words = (tw_vector)((TW_OF(uint64_t, TW_LANES / 2)){0} + run);
        return (tw_bits)tw_permute(words, tw_numbers() >> 3) << (tw_bits)(28 - (tw_numbers() & 7) * 4);
    }
#endif
    for (int l = tw_clamped(first); l < tw_clamped(stop); l++)
        v[l] = (unsigned)p[(at + l * stride) >> 1] << (28 - 4 * ((at + l * stride) & 1));
    return v;
}

/* Another thread may be writing the other half of a byte. */
TW_INLINE void tw_write_nibbles(uint8_t *p, ptrdiff_t at, ptrdiff_t stride, int count, tw_vector v) {
    tw_bits values = (tw_bits)v & 15;
    int l = 0;
    if (TW_IS(stride, 1) && !(at & 1))
        for (; l + 1 < tw_clamped(count); l += 2) p[(at + l) >> 1] = values[l] | values[l + 1] << 4;
    for (; l < tw_clamped(count); l++) {
        int shift = 4 * ((at + l * stride) & 1);
        __atomic_fetch_and(p + ((at + l * stride) >> 1), 0xf0 >> shift, __ATOMIC_RELAXED);
        __atomic_fetch_or(p + ((at + l * stride) >> 1), values[l] << shift, __ATOMIC_RELAXED);
    }
}

TW_INLINE tw_vector tw_i32_to_i4(tw_vector v) { return (tw_vector)((tw_ints)((tw_bits)v << 28) >> 28); }

TW_INLINE tw_vector tw_i32_to_u4(tw_vector v) { return (tw_vector)((tw_bits)v & 15); }

#define tw_i32_load_i4(p, at, stride, count) (tw_vector)((tw_ints)tw_read_nibbles(p, at, stride, 0, count) >> 28)

#define tw_i32_load_u4(p, at, stride, count) (tw_vector)(tw_read_nibbles(p, at, stride, 0, count) >> 28)

#define tw_i32_load_between_i4(p, at, stride, first, stop, fill) \
    tw_filled((tw_vector)((tw_ints)tw_read_nibbles(p, at, stride, first, stop) >> 28), first, stop, fill)

#define tw_i32_load_between_u4(p, at, stride, first, stop, fill) \
    tw_filled((tw_vector)(tw_read_nibbles(p, at, stride, first, stop) >> 28), first, stop, fill)

#define tw_i32_store_i4(...) tw_write_nibbles(__VA_ARGS__)

#define tw_i32_store_u4(...) tw_write_nibbles(__VA_ARGS__)
