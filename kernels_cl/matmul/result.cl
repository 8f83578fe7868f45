// What becomes of a product's sums. Generic source, for the type of the old values: see common.cl.
//
// UPDATES  0 if the sums are simply stored. 1 if they update what the result held, which the reader OLD gives.
//
// An update may negate the sums, and may add the old values to them. Where `triangle` is 1 it changes only the
// elements on and below the diagonal, and where it is -1 those on and above. The rest get their old values back.

#if UPDATES

#define RESULT_PARAMS OUT_PARAMS, OLD_PARAMS, idx_t negates, idx_t adds, idx_t triangle
#define RESULT_IS_READ 1
// Whether a block, which ends before `bottom` and `right`, has no element to change.
#define IS_UNCHANGED(top, bottom, left, right) (triangle > 0 ? (left) >= (bottom) : triangle < 0 && (top) >= (right))
#define FINISHED(sum, batch, row, column) updated(sum, OLD_READ(batch, row, column), negates, adds, triangle, row, column)

INLINE T updated(T sum, T old, idx_t negates, idx_t adds, idx_t triangle, idx_t row, idx_t column) {
#if IS_COMPLEX
    if (negates) sum = COMPLEX(-sum.x, -sum.y);
#else
    if (negates) sum = -sum;
#endif
    return F(select)((row - column - T_LANES) * triangle >= 0, adds ? F(plus)(old, sum) : sum, old);
}

#else

#define RESULT_PARAMS OUT_PARAMS
#define RESULT_IS_READ 0
#define IS_UNCHANGED(top, bottom, left, right) false
#define FINISHED(sum, batch, row, column) (sum)

#endif

#define STORE(sum, batch, row, column) OUT_WRITE(FINISHED(sum, batch, row, column), batch, row, column)
