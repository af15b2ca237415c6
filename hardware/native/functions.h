/* Transcendental functions of vectors. */

#define TW_LIBM static __attribute__((noinline, const, unused))

TW_LIBM tw_vector tw_exp(tw_vector v) {
    for (int l = 0; l < TW_LANES; l++) v[l] = __builtin_expf(v[l]);
    return v;
}

TW_LIBM tw_vector tw_log(tw_vector v) {
    for (int l = 0; l < TW_LANES; l++) v[l] = __builtin_logf(v[l]);
    return v;
}

TW_LIBM tw_vector tw_tanh(tw_vector v) {
    for (int l = 0; l < TW_LANES; l++) v[l] = __builtin_tanhf(v[l]);
    return v;
}

TW_LIBM tw_vector tw_erf(tw_vector v) {
    for (int l = 0; l < TW_LANES; l++) v[l] = __builtin_erff(v[l]);
    return v;
}

TW_LIBM tw_vector tw_sin(tw_vector v) {
    for (int l = 0; l < TW_LANES; l++) v[l] = __builtin_sinf(v[l]);
    return v;
}

TW_LIBM tw_vector tw_cos(tw_vector v) {
    for (int l = 0; l < TW_LANES; l++) v[l] = __builtin_cosf(v[l]);
    return v;
}

TW_LIBM tw_vector tw_power(tw_vector v, tw_vector exponent) {
    for (int l = 0; l < TW_LANES; l++) v[l] = __builtin_powf(v[l], exponent[l]);
    return v;
}
