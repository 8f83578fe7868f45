// Makes PoCL's math functions give the same bits at every vector width. It follows common.cl in every program.
//
// PoCL has one version of these functions for vectors of 16 bytes or more, and another for narrower values,
// and the two differ in the last bit. A formula may be worked out at several widths, by the kernels that it
// is fused into, and then `y == y.max()` could hold nowhere. So here narrow values are widened first.

#ifdef POCL_DEVICE_ADDRESS_BITS

#define OVERLOADED INLINE __attribute__((overloadable))
// `wide` is the type that the driver's function gets, `repeated` picks the lanes of a, and `kept` of the result.
#define UNARY(name, f, type, wide, repeated, kept) \
    OVERLOADED type name(type a) { return f((wide)(a repeated)) kept; }
#define BINARY(name, f, type, wide, repeated, kept) \
    OVERLOADED type name(type a, type b) { return f((wide)(a repeated), (wide)(b repeated)) kept; }
#define AS_IT_IS(DEFINE, name, f, type) DEFINE(name, f, type, type, , )
#define LONG_VECTORS(DEFINE, name, f, type) \
    AS_IT_IS(DEFINE, name, f, type##4) AS_IT_IS(DEFINE, name, f, type##8) AS_IT_IS(DEFINE, name, f, type##16)
#define FLOATS(DEFINE, name, f) \
    DEFINE(name, f, float, float4, , .x) DEFINE(name, f, float2, float4, .xyxy, .xy) LONG_VECTORS(DEFINE, name, f, float)
#ifdef cl_khr_fp64
#define DOUBLES(DEFINE, name, f) \
    DEFINE(name, f, double, double2, , .x) AS_IT_IS(DEFINE, name, f, double2) LONG_VECTORS(DEFINE, name, f, double)
#else
#define DOUBLES(DEFINE, name, f)
#endif
#define ANY_WIDTH(DEFINE, f) FLOATS(DEFINE, any_width_##f, f) DOUBLES(DEFINE, any_width_##f, f)

ANY_WIDTH(UNARY, exp) ANY_WIDTH(UNARY, exp2) ANY_WIDTH(UNARY, log1p) ANY_WIDTH(UNARY, sinh)
ANY_WIDTH(UNARY, cosh) ANY_WIDTH(UNARY, tanh) ANY_WIDTH(UNARY, asin) ANY_WIDTH(UNARY, acos)
ANY_WIDTH(UNARY, atan) ANY_WIDTH(UNARY, erf) ANY_WIDTH(UNARY, erfc) ANY_WIDTH(UNARY, lgamma)
ANY_WIDTH(UNARY, tgamma) ANY_WIDTH(BINARY, atan2)

#undef exp
#define exp any_width_exp
#undef exp2
#define exp2 any_width_exp2
#undef log1p
#define log1p any_width_log1p
#undef sinh
#define sinh any_width_sinh
#undef cosh
#define cosh any_width_cosh
#undef tanh
#define tanh any_width_tanh
#undef asin
#define asin any_width_asin
#undef acos
#define acos any_width_acos
#undef atan
#define atan any_width_atan
#undef erf
#define erf any_width_erf
#undef erfc
#define erfc any_width_erfc
#undef lgamma
#define lgamma any_width_lgamma
#undef tgamma
#define tgamma any_width_tgamma
#undef atan2
#define atan2 any_width_atan2

#undef OVERLOADED
#undef UNARY
#undef BINARY
#undef AS_IT_IS
#undef LONG_VECTORS
#undef FLOATS
#undef DOUBLES
#undef ANY_WIDTH

#endif
