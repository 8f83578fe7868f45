// Reading and clearing the processor's floating-point flags.

#ifndef FLOAT_ERRORS
#include <fenv.h>
#define FLOAT_ERRORS (FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)

#if defined(__x86_64__) && defined(__GNUC__)
// Asking the processor's two units is much quicker than asking the C library.
static inline int has_float_errors(void) {
    unsigned short x87;
    unsigned sse;
    __asm__ volatile("fnstsw %0; stmxcsr %1" : "=&a"(x87), "=m"(sse) : : "memory");
    return (sse | x87) & FLOAT_ERRORS;
}
#else
#define has_float_errors() fetestexcept(FLOAT_ERRORS)
#endif
#define clear_float_errors() (void)(has_float_errors() && feclearexcept(FLOAT_ERRORS))

// The flags as NumPy numbers them.
static inline int numpy_float_errors(int flags) {
    return (flags & FE_DIVBYZERO ? 1 : 0) | (flags & FE_OVERFLOW ? 2 : 0) | (flags & FE_UNDERFLOW ? 4 : 0)
           | (flags & FE_INVALID ? 8 : 0);
}
#endif
