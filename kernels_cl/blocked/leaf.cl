// How a group holds a few columns of a panel, at their full height. It follows `matrices.cl`.
//
// LU and QR need a whole column to take one step, and only within a group can work-items wait for each other.
// So a panel is cut into leaves, each as wide as one group's registers allow, and it takes a launch for each.
// In that launch every leaf that is still to be factorised has a group, which applies the last finished leaf
// to it. The first of those groups then factorises its own.
//
// LEAF  the columns of a leaf.
// ROWS  the rows that a work-item holds, THREADS apart. It is 0 for a column that is too tall for registers,
//       which stays in memory. LEAF is then 1.
//
// The kernel has the matrix `a`, its `rows`, its leaf's first column `left`, and the first row held, `top`.

#define ROW(r) (top + thread + (r) * THREADS)
#if ROWS
#define EACH_ROW(r) EACH(r, ROWS)
#define OWN(r, j) own[r][j]
#else
// Every work-item makes the same trips: near a barrier, PoCL 3.1 runs a loop once for those that should skip it.
#define EACH_ROW(r) _Pragma("unroll 4") for (int r = 0; r * THREADS < rows - top; r++) if (ROW(r) < rows)
#define OWN(r, j) IN_COLUMNS(a, ROW(r), left + (j))
#endif
