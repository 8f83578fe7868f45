// How far into an array each element of a rolled or padded copy lies. Generic source, for int64: see common.cl.
//
// Each function adds one axis to `distance`. All its operands are addresses or lengths, so the arithmetic is in
// idx_t, which is mostly narrower than they are. It is unsigned where a partial result may not fit that.

#define SUM(a, b) CONVERT(long, AS(IDX, AS(CAT(u, IDX), a) + AS(CAT(u, IDX), b)))

// The first `shift` elements have wrapped around.
INLINE T F(moved)(T distance, T index, T shift, T wrapped, T plain) {
    return SUM(AS_INDEX(distance), (AS_INDEX(index) < AS_INDEX(shift) ? AS_INDEX(wrapped) : AS_INDEX(plain)));
}

// An index outside the array stands for `slope * index`, plus `before` or `after`.
INLINE T F(pad_source)(T distance, T index, T length, T stride, T slope, T before, T after) {
    T_INDEX i = AS_INDEX(index), image = AS_INDEX(slope) * i + (i < 0 ? AS_INDEX(before) : AS_INDEX(after));
    return SUM(AS_INDEX(distance), AS_INDEX(stride) * ((i < 0) | (i >= AS_INDEX(length)) ? image : i));
}

#undef SUM
