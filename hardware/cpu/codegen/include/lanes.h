/* Moves between the lanes of vectors. */

/* Lane l takes lane from[l] of a followed by b. With constant lanes it is one shuffle. */
TW_INLINE tw_vector tw_shuffle(tw_vector a, tw_vector b, tw_ints from) {
#if defined(__clang__)
#define TW_LANE(l) (from[l] & TW_LANES ? b : a)[from[l] & (TW_LANES - 1)]
    return (tw_vector){TW_EACH(TW_LANE)};
#undef TW_LANE
#else
    return __builtin_shuffle(a, b, from);
#endif
}

TW_INLINE tw_vector tw_permute(tw_vector v, tw_ints from) {
    return tw_shuffle(v, v, from & (TW_LANES - 1));
}

TW_INLINE tw_vector tw_reverse(tw_vector v) { return tw_permute(v, TW_LANES - 1 - tw_numbers()); }

TW_INLINE tw_vector tw_lane(tw_vector v, int l) { return tw_permute(v, (tw_ints){0} + l); }

TW_INLINE tw_vector tw_shift(tw_vector v, int by, float fill) {
    tw_vector moved = tw_keep(tw_span(by, TW_LANES + by), tw_permute(v, tw_numbers() - by));
    return tw_filled(moved, by, TW_LANES + by, fill);
}

#define TW_REDUCE(combine, v) \
    if (TW_LANES > 8) v = combine(v, tw_permute(v, tw_numbers() ^ 8)); \
    if (TW_LANES > 4) v = combine(v, tw_permute(v, tw_numbers() ^ 4)); \
    v = combine(v, tw_permute(v, tw_numbers() ^ 2)); \
    return combine(v, tw_permute(v, tw_numbers() ^ 1))[0]

TW_INLINE float tw_reduce_add(tw_vector v) { TW_REDUCE(tw_add, v); }

TW_INLINE float tw_reduce_maximum(tw_vector v) { TW_REDUCE(tw_maximum, v); }

TW_INLINE float tw_reduce_minimum(tw_vector v) { TW_REDUCE(tw_minimum, v); }

/* Of two rows `apart` apart, one gets the even parts of both and the other the odd parts. */
TW_INLINE void tw_unzip(tw_vector rows[TW_LANES], int apart) {
#if defined(__clang__) /* which makes a mess of a network of tw_shuffle */
#define TW_PICK(lanes) __builtin_shufflevector(a, b, TW_EACH(lanes))
#else
#define TW_PICK(lanes) __builtin_shuffle(a, b, (tw_ints){TW_EACH(lanes)})
#endif
#define TW_EVEN_LANES(l) (l & ~3) + (l & 1) * 2 + (l & 2) * (TW_LANES / 2)
#define TW_ODD_LANES(l) TW_EVEN_LANES(l) + 1
#define TW_EVEN_FOURS(l) (l & ~3) * 2 + (l & 3)
#define TW_ODD_FOURS(l) TW_EVEN_FOURS(l) + 4
#pragma GCC unroll 8
    for (int pair = 0; pair < TW_LANES / 2; pair++) {
        int r = pair / apart * 2 * apart + pair % apart;
        tw_vector a = rows[r], b = rows[r + apart];
        rows[r] = apart < 4 ? TW_PICK(TW_EVEN_LANES) : TW_PICK(TW_EVEN_FOURS);
        rows[r + apart] = apart < 4 ? TW_PICK(TW_ODD_LANES) : TW_PICK(TW_ODD_FOURS);
    }
}

/* Blocks of 4 x 4 are transposed in place, then whole blocks move. Every shuffle is one
   instruction with an immediate, so none holds a register for its lanes. */
TW_INLINE void tw_transpose(tw_vector rows[TW_LANES]) {
    tw_unzip(rows, 1);
    tw_unzip(rows, 2);
    if (TW_LANES > 4) tw_unzip(rows, 4);
    if (TW_LANES > 8) tw_unzip(rows, 8);
}
