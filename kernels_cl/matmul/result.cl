// What becomes of a product's sums. Generic source, for the type of the old values: see common.cl.
//
// GUARDED     1 if the launch is to do nothing unless a flag has the wanted value.
// TRIANGULAR  1 if there is a parameter `triangle`. Where that is 1, only the elements on and below the diagonal
//             are wanted, and where it is -1, those on and above.
// UPDATES     0 if the sums are simply stored. 1 if they update what the result held, which the reader OLD gives.
//             An update may negate the sums, and may add the old values. Unwanted elements get those back.

#if GUARDED
#define GUARDED_PARAMS OUT_PARAMS, __global const int *flag, idx_t wanted
#define IS_IDLE (*flag != wanted)
#else
#define GUARDED_PARAMS OUT_PARAMS
#define IS_IDLE false
#endif

#if TRIANGULAR
#define TRIANGLE_PARAMS GUARDED_PARAMS, idx_t triangle
// Whether a block, which ends before `bottom` and `right`, has no wanted element.
#define IS_UNWANTED(top, bottom, left, right) (triangle > 0 ? (left) >= (bottom) : triangle < 0 && (top) >= (right))
#else
#define TRIANGLE_PARAMS GUARDED_PARAMS
#define IS_UNWANTED(top, bottom, left, right) false
#endif

#if UPDATES

#define RESULT_PARAMS TRIANGLE_PARAMS, OLD_PARAMS, idx_t negates, idx_t adds
#define RESULT_IS_READ 1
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

#define RESULT_PARAMS TRIANGLE_PARAMS
#define RESULT_IS_READ 0
#define FINISHED(sum, batch, row, column) (sum)

#endif

#define STORE(sum, batch, row, column) OUT_WRITE(FINISHED(sum, batch, row, column), batch, row, column)
