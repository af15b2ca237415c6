/* Loads and stores: whole or partial, at any stride, of every dtype.

   Only the lanes asked for touch memory, except that a stride of 2 reads the gaps between them. */

/* The common cases are told apart by macros: the compiler then drops the rest while parsing,
   which is far cheaper than inlining it first. Arguments are evaluated more than once. */
#define TW_IS(value, constant) (__builtin_constant_p(value) && (value) == (constant))

#define TW_ALL(first, stop) (TW_IS((first) <= 0, 1) && TW_IS((stop) >= TW_LANES, 1))

typedef float tw_word __attribute__((may_alias));

typedef tw_vector tw_unaligned __attribute__((aligned(4), may_alias));

TW_INLINE tw_vector tw_read_whole(const void *p) { return *(const tw_unaligned *)p; }

TW_INLINE int tw_clamped(int lane) { return lane < 0 ? 0 : lane > TW_LANES ? TW_LANES : lane; }

TW_INLINE unsigned short tw_span_bits(int first, int stop) {
    return (~0u << tw_clamped(first)) & ~(~0u << tw_clamped(stop));
}

TW_INLINE tw_vector tw_gather(const tw_word *p, ptrdiff_t stride, int first, int stop) {
#define TW_LANE(l) first <= l && l < stop ? p[l * stride] : 0
    return (tw_vector){TW_EACH(TW_LANE)};
#undef TW_LANE
}

TW_INLINE tw_vector tw_read_run(const tw_word *p, int first, int stop) {
    if (TW_ALL(first, stop)) return tw_read_whole(p);
    if (TW_IS(first, 0) && TW_IS(stop, 1)) return (tw_vector){*p};
#if defined(TW_AVX512)
    unsigned short mask = tw_span_bits(first, stop);
    return TW_X86(loadups512_mask(p, (tw_vector){0}, mask), _mm512_maskz_loadu_ps(mask, p));
#elif defined(TW_AVX2)
    tw_ints mask = tw_span(first, stop);
    return TW_X86(maskloadps256((const tw_vector *)p, mask), _mm256_maskload_ps(p, (__m256i)mask));
#else
    return first <= 0 && stop >= TW_LANES ? tw_read_whole(p) : tw_gather(p, 1, first, stop);
#endif
}

TW_INLINE tw_vector tw_read_evens(const tw_word *p, int first, int stop) {
    /* The second run starts one early, so that it ends on the last lane's element. */
    int back = TW_LANES - 1;
    tw_vector low = tw_read_run(p, 2 * first, 2 * stop - 1);
    tw_vector high = tw_read_run(p + back, 2 * first - back, 2 * stop - 1 - back);
    tw_ints l = tw_numbers();
#if defined(TW_AVX2)
    tw_vector pairs = tw_shuffle(low, high, (tw_ints){0, 2, 9, 11, 4, 6, 13, 15});
    return tw_permute(pairs, (l & 1) + (l & 2) * 2 + (l & 4) / 2);
#else
    return tw_shuffle(low, high, 2 * l + ((l >= TW_LANES / 2) & 1));
#endif
}

TW_INLINE tw_vector tw_read_words(const tw_word *p, ptrdiff_t stride, int first, int stop) {
    if (TW_IS(stride, 0))
        return tw_between(tw_splat(tw_span_bits(first, stop) ? *p : 0), first, stop, 0);
    if (TW_IS(stride, 2)) return tw_read_evens(p, first, stop);
    if (TW_IS(stride, -1))
        return tw_reverse(tw_read_run(p - (TW_LANES - 1), TW_LANES - stop, TW_LANES - first));
    return tw_gather(p, stride, first, stop);
}

#define TW_READ_WORDS(p, stride, first, stop) \
    (TW_IS(stride, 1) && TW_ALL(first, stop) ? tw_read_whole(p) \
     : TW_IS(stride, 0) && TW_ALL(first, stop) ? tw_splat(*(const tw_word *)(p)) \
     : TW_IS(stride, 1) ? tw_read_run((const tw_word *)(p), first, stop) \
     : tw_read_words((const tw_word *)(p), stride, first, stop))

TW_INLINE void tw_write_run(tw_word *p, int count, tw_vector v) {
    if (count >= TW_LANES) {
        *(tw_unaligned *)p = v;
    } else if (count == 1) {
        *p = v[0];
    } else if (count > 0) {
#if defined(TW_AVX512)
        unsigned short mask = (1u << count) - 1;
        TW_X86(storeups512_mask(p, v, mask), _mm512_mask_storeu_ps(p, mask, v));
#else
        /* In pieces: AVX2's masked store is microcoded on AMD. */
#define TW_PIECE(n) \
    if (TW_LANES > n && count & n) { \
        TW_OF(float, n) piece; \
        __builtin_memcpy(&piece, &v, sizeof piece); \
        __builtin_memcpy(p, &piece, sizeof piece); \
        p += n, v = tw_permute(v, tw_numbers() ^ n); \
    }
#if TW_LANES > 8
        TW_PIECE(8)
#endif
        TW_PIECE(4) TW_PIECE(2)
#undef TW_PIECE
        if (count & 1) *p = v[0];
#endif
    }
}

TW_INLINE void tw_write_words(tw_word *p, ptrdiff_t stride, int count, tw_vector v) {
    if (TW_IS(stride, -1) && count >= TW_LANES) {
        *(tw_unaligned *)(p - (TW_LANES - 1)) = tw_reverse(v);
        return;
    }
#define TW_LANE(l) (void)(l < count && (p[l * stride] = v[l], 1))
    TW_EACH(TW_LANE);
#undef TW_LANE
}

#define TW_WRITE_WORDS(p, stride, count, ...) \
    (TW_IS(stride, 1) && TW_ALL(0, count) ? (void)(*(tw_unaligned *)(p) = (__VA_ARGS__)) \
     : TW_IS(stride, 1) ? tw_write_run((tw_word *)(p), count, __VA_ARGS__) \
     : tw_write_words((tw_word *)(p), stride, count, __VA_ARGS__))

TW_INLINE tw_halves tw_read_halves(const uint16_t *p, ptrdiff_t stride, int first, int stop) {
    if (TW_IS(stride, 1) && first <= 0 && stop >= TW_LANES) {
        tw_halves h;
        __builtin_memcpy(&h, p, sizeof h);
        return h;
    }
#if defined(TW_AVX512)
    unsigned short mask = tw_span_bits(first, stop);
    if (TW_IS(stride, 1))
        return (tw_halves)TW_X86(loaddquhi256_mask((const void *)p, (tw_halves){0}, mask),
                                 _mm256_maskz_loadu_epi16(mask, p));
#endif
    if (!__builtin_constant_p(first) || !__builtin_constant_p(stop)) {
        tw_halves h = {0}; /* in a loop, because a branch for each lane is slow to compile */
        for (int l = tw_clamped(first); l < tw_clamped(stop); l++) h[l] = p[l * stride];
        return h;
    }
#define TW_LANE(l) (short)(first <= l && l < stop ? p[l * stride] : 0)
    return (tw_halves){TW_EACH(TW_LANE)};
#undef TW_LANE
}

TW_INLINE void tw_write_halves(uint16_t *p, ptrdiff_t stride, int count, tw_halves h) {
    if (TW_IS(stride, 1) && count >= TW_LANES) {
        __builtin_memcpy(p, &h, sizeof h);
        return;
    }
#if defined(TW_AVX512)
    if (TW_IS(stride, 1)) {
        unsigned short mask = tw_span_bits(0, count);
        TW_X86(storedquhi256_mask((void *)p, h, mask),
               _mm256_mask_storeu_epi16(p, mask, (__m256i)h));
        return;
    }
#endif
    if (!__builtin_constant_p(count)) {
        for (int l = 0; l < tw_clamped(count); l++) p[l * stride] = h[l];
        return;
    }
#define TW_LANE(l) (void)(l < count && (p[l * stride] = h[l], 1))
    TW_EACH(TW_LANE);
#undef TW_LANE
}

TW_INLINE tw_bytes tw_read_bytes(const void *p, ptrdiff_t stride, int first, int stop) {
    tw_bytes b = {0};
    if (TW_IS(stride, 1) && first <= 0 && stop >= TW_LANES) {
        __builtin_memcpy(&b, p, sizeof b);
        return b;
    }
    if (TW_IS(stride, 0) && TW_ALL(first, stop)) return b + *(const char *)p;
#if defined(TW_AVX512)
    unsigned short mask = tw_span_bits(first, stop);
    if (TW_IS(stride, 1))
        return (tw_bytes)TW_X86(loaddquqi128_mask(p, b, mask), _mm_maskz_loadu_epi8(mask, p));
#endif
    for (int l = tw_clamped(first); l < tw_clamped(stop); l++) b[l] = ((const char *)p)[l * stride];
    return b;
}

TW_INLINE void tw_write_bytes(void *p, ptrdiff_t stride, int count, tw_bytes b) {
    if (TW_IS(stride, 1) && count >= TW_LANES) {
        __builtin_memcpy(p, &b, sizeof b);
        return;
    }
    for (int l = 0; l < tw_clamped(count); l++) ((char *)p)[l * stride] = b[l];
}

#define tw_load_f32(p, stride, count) TW_READ_WORDS(p, stride, 0, count)

#define tw_load_between_f32(p, stride, first, stop, fill) \
    tw_filled(TW_READ_WORDS(p, stride, first, stop), first, stop, fill)

#define tw_store_f32(p, stride, count, ...) TW_WRITE_WORDS(p, stride, count, __VA_ARGS__)

#define tw_load_bf16(p, stride, count) tw_decode_bf16(tw_read_halves(p, stride, 0, count))

#define tw_load_between_bf16(p, stride, first, stop, fill) \
    tw_filled(tw_decode_bf16(tw_read_halves(p, stride, first, stop)), first, stop, fill)

#define tw_store_bf16(p, stride, count, ...) \
    tw_write_halves(p, stride, count, tw_encode_bf16(__VA_ARGS__))

#define tw_load_f16(p, stride, count) tw_decode_f16(tw_read_halves(p, stride, 0, count))

#define tw_load_between_f16(p, stride, first, stop, fill) \
    tw_filled(tw_decode_f16(tw_read_halves(p, stride, first, stop)), first, stop, fill)

#define tw_store_f16(p, stride, count, ...) \
    tw_write_halves(p, stride, count, tw_encode_f16(__VA_ARGS__))

#define tw_load_f8e4m3(p, stride, count) tw_decode_e4m3(tw_read_bytes(p, stride, 0, count), 0x78)

#define tw_load_between_f8e4m3(p, stride, first, stop, fill) \
    tw_filled(tw_decode_e4m3(tw_read_bytes(p, stride, first, stop), 0x78), first, stop, fill)

#define tw_store_f8e4m3(p, stride, count, ...) \
    tw_write_bytes(p, stride, count, tw_encode_e4m3(tw_to_f8e4m3(__VA_ARGS__)))

#define tw_load_f8e4m3fn(p, stride, count) tw_decode_e4m3(tw_read_bytes(p, stride, 0, count), 0x7f)

#define tw_load_between_f8e4m3fn(p, stride, first, stop, fill) \
    tw_filled(tw_decode_e4m3(tw_read_bytes(p, stride, first, stop), 0x7f), first, stop, fill)

#define tw_store_f8e4m3fn(p, stride, count, ...) \
    tw_write_bytes(p, stride, count, tw_encode_e4m3(tw_to_f8e4m3fn(__VA_ARGS__)))

#define tw_load_f8e5m2(p, stride, count) tw_decode_e5m2(tw_read_bytes(p, stride, 0, count))

#define tw_load_between_f8e5m2(p, stride, first, stop, fill) \
    tw_filled(tw_decode_e5m2(tw_read_bytes(p, stride, first, stop)), first, stop, fill)

#define tw_store_f8e5m2(p, stride, count, ...) \
    tw_write_bytes(p, stride, count, tw_encode_e5m2(tw_to_f8e5m2(__VA_ARGS__)))

#define tw_load_bool(p, stride, count) tw_decode_bool(tw_read_bytes(p, stride, 0, count))

#define tw_load_between_bool(p, stride, first, stop, fill) \
    tw_filled(tw_decode_bool(tw_read_bytes(p, stride, first, stop)), first, stop, fill)

#define tw_store_bool(p, stride, count, ...) \
    tw_write_bytes(p, stride, count, tw_encode_bool(__VA_ARGS__))

/* Past the caches, if p is aligned to a vector. */
TW_INLINE void tw_stream_f32(void *p, tw_vector v) {
    if (__builtin_expect((uintptr_t)p % sizeof v != 0, 0)) {
        *(tw_unaligned *)p = v;
        return;
    }
#if defined(TW_AVX512)
    TW_X86(movntps512, _mm512_stream_ps)((float *)p, v);
#elif defined(TW_AVX2)
    TW_X86(movntps256, _mm256_stream_ps)((float *)p, v);
#else
    *(tw_unaligned *)p = v;
#endif
}

TW_INLINE void tw_stream_halves(uint16_t *p, tw_halves h) {
#if !defined(TW_PORTABLE)
    typedef TW_OF(long long, TW_LANES / 4) longs;
    if (__builtin_expect((uintptr_t)p % sizeof h == 0, 1)) {
#if defined(TW_AVX512)
        TW_X86(movntdq256, _mm256_stream_si256)((longs *)p, (longs)h);
#else
        TW_X86(movntdq, _mm_stream_si128)((longs *)p, (longs)h);
#endif
        return;
    }
#endif
    __builtin_memcpy(p, &h, sizeof h);
}

TW_INLINE void tw_stream_bf16(tw_bf16 *p, tw_vector v) { tw_stream_halves(p, tw_encode_bf16(v)); }

TW_INLINE void tw_stream_f16(tw_f16 *p, tw_vector v) { tw_stream_halves(p, tw_encode_f16(v)); }

/* Makes streamed stores visible to other threads. */
TW_INLINE void tw_fence(void) {
#if !defined(TW_PORTABLE)
    TW_X86(sfence, _mm_sfence)();
#endif
}

TW_INLINE void tw_prefetch(const void *p) { __builtin_prefetch(p); }
