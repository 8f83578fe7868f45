// The sum of `value` over SHARERS work-items that lie STRIDE apart in a group, by a fixed tree. It reaches the
// first of them, which has lane 0. `shared` has a VALUE for each work-item, and all must make the call.

INLINE VALUE sum_shared(VALUE value, int lane, __local VALUE *shared) {
#if SHARERS > 1
    shared += get_local_id(0);
    for (int apart = SHARERS / 2; apart > 0; apart /= 2) {
        if (lane >= apart && lane < 2 * apart) *shared = value;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < apart) value = CAT(VALUE, _plus)(value, shared[apart * STRIDE]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return value;
}
