// Clears the flag that planes.cl may set.

KERNEL void matmul_clear_flag(__global int *is_unfit) { *is_unfit = 0; }
