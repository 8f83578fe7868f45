// The first kernel that a device must build and run before it is trusted.

__kernel void probe(__global int *answer, idx_t six) { *answer = (int)six * 7; }
