/* Dot products: each lane adds to its sum the products of the parts of two words.

   They are spelt in assembly, so that a compiler need not know their flags. */

TW_INLINE tw_vector tw_dot_u8_i8(tw_vector sums, tw_vector a, tw_vector b) {
#if defined(TW_VNNI) && defined(TW_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(TW_VNNI) && defined(TW_AVX2)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#else
    for (int up = 0; up < 32; up += 8) {
        tw_ints product = (tw_ints)((tw_bits)a << up >> 24) * ((tw_ints)((tw_bits)b << up) >> 24);
        sums = tw_i32_add(sums, (tw_vector)product);
    }
#endif
    return sums;
}

#define tw_dot_i8_u8(sums, a, b) tw_dot_u8_i8(sums, b, a)

/* Turning the top bit changes a byte's signedness, and moves it by 128. That is taken out again. */
#define TW_TURNED(v) (tw_vector)((tw_bits)(v) ^ 0x80808080)

TW_INLINE tw_vector tw_dot_i8_i8(tw_vector sums, tw_vector a, tw_vector b) {
    tw_vector zero = {0}, excess = tw_dot_u8_i8(zero, TW_TURNED(zero), b);
    return (tw_vector)((tw_bits)tw_dot_u8_i8(sums, TW_TURNED(a), b) - (tw_bits)excess);
}

TW_INLINE tw_vector tw_dot_u8_u8(tw_vector sums, tw_vector a, tw_vector b) {
    tw_vector zero = {0}, excess = tw_dot_u8_i8(zero, a, TW_TURNED(zero));
    return (tw_vector)((tw_bits)tw_dot_u8_i8(sums, a, TW_TURNED(b)) - (tw_bits)excess);
}

/* The instruction takes what is below 2^-126 for zero. */
TW_INLINE tw_vector tw_dot_bf16_bf16(tw_vector sums, tw_vector a, tw_vector b) {
#if defined(TW_BF16_DOT) && defined(TW_AVX512)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    sums = tw_fma((tw_vector)((tw_bits)a & 0xffff0000), (tw_vector)((tw_bits)b & 0xffff0000), sums);
    return tw_fma((tw_vector)((tw_bits)a << 16), (tw_vector)((tw_bits)b << 16), sums);
#endif
}
