// A user's expression on its own, one element to a work-item. The operands lie one after another.
//
// OPERAND, RESULT  their C types.
// CALL             the call of the user's function, on OF(0), OF(1) and so on.

#define OF(k) operands[k * size + i]

__kernel void expression(__global const OPERAND *operands, __global RESULT *results, idx_t size) {
    idx_t i = get_global_id(0);
    if (i < size) results[i] = CALL;
}
