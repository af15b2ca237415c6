/* Conversions between float32 and the dtypes that are only stored. */

typedef TW_OF(short, TW_LANES) tw_halves;

typedef TW_OF(char, TW_LANES) tw_bytes;

TW_INLINE tw_ints tw_widen_halves(tw_halves h) {
#if defined(TW_AVX512)
    return (tw_ints)TW_X86(pmovzxwd512_mask(h, (tw_ints){0}, -1),
                           _mm512_cvtepu16_epi32((__m256i)h));
#elif defined(TW_AVX2)
    return (tw_ints)TW_X86(pmovzxwd256(h), _mm256_cvtepu16_epi32((__m128i)h));
#else
    return __builtin_convertvector((TW_OF(unsigned short, TW_LANES))h, tw_ints);
#endif
}

/* Every lane is between 0 and 65535. */
TW_INLINE tw_halves tw_narrow_halves(tw_ints v) {
#if defined(TW_AVX512)
    return (tw_halves)TW_X86(pmovdw512_mask(v, (tw_halves){0}, -1),
                             _mm512_cvtepi32_epi16((__m512i)v));
#elif defined(TW_AVX2)
    TW_OF(int, 4) low = {v[0], v[1], v[2], v[3]}, high = {v[4], v[5], v[6], v[7]};
    return (tw_halves)TW_X86(packusdw128(low, high), _mm_packus_epi32((__m128i)low, (__m128i)high));
#else
    return __builtin_convertvector(v, tw_halves);
#endif
}

TW_INLINE tw_vector tw_to_f32(tw_vector v) { return v; }

/* Ties go to even. The sum could carry a NaN into infinity or zero, so NaNs are set apart. */
TW_INLINE tw_vector tw_to_bf16(tw_vector v) {
    tw_bits bits = (tw_bits)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (tw_vector)((rounded | (tw_bits)(v != v)) & 0xffff0000);
}

TW_INLINE tw_vector tw_decode_bf16(tw_halves h) {
    return (tw_vector)((tw_bits)tw_widen_halves(h) << 16);
}

TW_INLINE tw_halves tw_encode_bf16(tw_vector v) {
    tw_bits bits = (tw_bits)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return tw_narrow_halves((tw_ints)((rounded | (tw_bits)(v != v)) >> 16));
}

TW_INLINE tw_vector tw_decode_f16(tw_halves h) {
#if defined(TW_AVX512)
    return TW_X86(vcvtph2ps512_mask(h, (tw_vector){0}, -1, 4), _mm512_cvtph_ps((__m256i)h));
#elif defined(TW_AVX2)
    return TW_X86(vcvtph2ps256(h), _mm256_cvtph_ps((__m128i)h));
#else
    tw_ints bits = tw_widen_halves(h), size = bits & 0x7fff;
    tw_ints normal = ((size << 13) + (112 << 23)) | ((size >= 0x7c00) & 0x7f800000);
    tw_vector v = tw_select(size < 0x400, tw_floats(size) * 0x1p-24f, (tw_vector)normal);
    return (tw_vector)((tw_bits)v | (tw_bits)(bits ^ size) << 16);
#endif
}

TW_INLINE tw_halves tw_encode_f16(tw_vector v) {
#if defined(TW_AVX512)
    return (tw_halves)TW_X86(vcvtps2ph512_mask(v, 0, (tw_halves){0}, -1), _mm512_cvtps_ph(v, 0));
#elif defined(TW_AVX2)
    return (tw_halves)TW_X86(vcvtps2ph256(v, 0), _mm256_cvtps_ph(v, 0));
#else
    /* Floats near 0.5 are as far apart as float16's denormals, so adding it rounds to one. */
    tw_vector size = tw_at_most(tw_splat(65536), (tw_vector)((tw_bits)v & 0x7fffffff));
    tw_bits bits = (tw_bits)size, denormal = (tw_bits)(size + 0.5f) - (126 << 23);
    tw_bits normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    tw_bits half = (tw_bits)tw_select(size < 0x1p-14f, (tw_vector)denormal, (tw_vector)normal);
    half = (half | (tw_bits)(v != v)) & 0x7fff;
    return tw_narrow_halves((tw_ints)(half | ((tw_bits)v >> 16 & 0x8000)));
#endif
}

TW_INLINE tw_vector tw_to_f16(tw_vector v) { return tw_decode_f16(tw_encode_f16(v)); }

TW_INLINE tw_vector tw_to_bool(tw_vector v) { return tw_truth(v != 0.0f); }

TW_INLINE tw_ints tw_widen_bytes(tw_bytes b) {
#if defined(TW_AVX512)
    return (tw_ints)TW_X86(pmovsxbd512_mask(b, (tw_ints){0}, -1), _mm512_cvtepi8_epi32((__m128i)b));
#elif defined(TW_AVX2)
    TW_OF(long long, 2) low = {(long long)b, 0};
    return (tw_ints)TW_X86(pmovsxbd256((TW_OF(char, 16))low), _mm256_cvtepi8_epi32(low));
#else
    return __builtin_convertvector((TW_OF(signed char, TW_LANES))b, tw_ints);
#endif
}

/* The low byte of each lane. */
TW_INLINE tw_bytes tw_narrow_bytes(tw_ints v) {
#if defined(TW_AVX512)
    return (tw_bytes)TW_X86(pmovdb512_mask(v, (tw_bytes){0}, -1), _mm512_cvtepi32_epi8((__m512i)v));
#else
    return __builtin_convertvector(tw_narrow_halves(v & 0xff), tw_bytes);
#endif
}

TW_INLINE tw_vector tw_decode_bool(tw_bytes b) { return tw_truth(tw_widen_bytes(b) != 0); }

TW_INLINE tw_bytes tw_encode_bool(tw_vector v) { return tw_narrow_bytes((v != 0.0f) & 1); }

/* Adding a power of two whose last place is the format's rounds to that, with ties to even. */
TW_INLINE tw_vector tw_to_float8(tw_vector v, float scale, float smallest, float largest, float beyond) {
    tw_bits sign = (tw_bits)v & 0x80000000;
    tw_vector size = tw_at_most(tw_splat(0x1p20f), (tw_vector)((tw_bits)v ^ sign));
    tw_vector magic = tw_at_least(tw_splat(smallest), (tw_vector)((tw_bits)size & 0x7f800000)) * scale;
    size = size + magic - magic;
    return (tw_vector)((tw_bits)tw_select(size > largest, tw_splat(beyond), size) | sign);
}

TW_INLINE tw_vector tw_to_f8e4m3(tw_vector v) { return tw_to_float8(v, 0x1p20f, 0x1p-6f, 240, __builtin_inff()); }

TW_INLINE tw_vector tw_to_f8e4m3fn(tw_vector v) { return tw_to_float8(v, 0x1p20f, 0x1p-6f, 448, __builtin_nanf("")); }

TW_INLINE tw_vector tw_to_f8e5m2(tw_vector v) { return tw_to_float8(v, 0x1p21f, 0x1p-14f, 57344, __builtin_inff()); }

/* By way of the float16 of a 256th of it. From `special` on, the bits are no finite number. */
TW_INLINE tw_vector tw_decode_e4m3(tw_bytes b, int special) {
    tw_ints bits = tw_widen_bytes(b), size = bits & 0x7f;
    return tw_decode_f16(tw_narrow_halves(size << 7 | (bits & 0x8000) | ((size >= special) & 0x4000))) * 256;
}

TW_INLINE tw_bytes tw_encode_e4m3(tw_vector rounded) {
    tw_ints half = tw_widen_halves(tw_encode_f16(rounded * 0x1p-8f));
    return tw_narrow_bytes((half >> 8 & 0x80) | ((half >> 7 | (rounded != rounded)) & 0x7f));
}

TW_INLINE tw_vector tw_decode_e5m2(tw_bytes b) { return tw_decode_f16(tw_narrow_halves(tw_widen_bytes(b) << 8 & 0xff00)); }

TW_INLINE tw_bytes tw_encode_e5m2(tw_vector rounded) { return tw_narrow_bytes(tw_widen_halves(tw_encode_f16(rounded)) >> 8); }
