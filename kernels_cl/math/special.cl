// The real functions of scipy.special, with its values at poles and outside domains. Generic source: see
// common.cl. DLMF is NIST's Digital Library of Mathematical Functions.

#define ROOT_HALF REAL(0.70710678118654752440)

// exp(a * a) * erfc(a). Before erfc underflows, it changes to the asymptotic series (DLMF 7.12.1).
INLINE T F(erfcx)(T a) {
    T square = a * a, step = (S)-0.5f / square, far = (T)1;
    UNROLL for (int k = 7; k > 0; k--) far = fma(far, step * (S)(2 * k - 1), (T)1);
    T near = exp(square) * erfc(a);
    near = isfinite(near) ? fma(near, fma(a, a, -square), near) : near;  // for what rounding took off the square
    return a > (S)(BITS == 64 ? 25 : 8) ? far * REAL(0.56418958354775628695) / a : near;
}

// The normal distribution function. Its lower tail magnifies the rounding of erfc's argument, so that is
// corrected to first order.
INLINE T F(ndtr)(T a) {
    const S rest = BITS == 64 ? REAL(-4.8336466567264565e-17) : REAL(1.2101617104478969e-8);  // of ROOT_HALF
    T t = -a * ROOT_HALF, lost = fma(-a, (T)ROOT_HALF, -t) - a * rest, value = (S)0.5f * erfc(t);
    return t > (S)1 && value > (S)0 ? fma(value, (S)-2 * t * lost, value) : value;
}

INLINE T F(log_ndtr)(T a) {
    T t = -a * ROOT_HALF;
    return a < (S)-1 ? log((S)0.5f * F(erfcx)(t)) - t * t : log1p(-F(ndtr)(-a));
}

#define STEP(r, c, higher) fma(higher, r, (T)REAL(c))
#define SEPTIC(r, c0, c1, c2, c3, c4, c5, c6, c7) \
    STEP(r, c0, STEP(r, c1, STEP(r, c2, STEP(r, c3, STEP(r, c4, STEP(r, c5, STEP(r, c6, (T)REAL(c7))))))))

// The normal quantile of the probability (1 + centred) / 2, where `tails` is 1 - |centred|. Each is given as
// exactly as the caller knows it. The approximations are those of Wichura, "Algorithm AS 241: The percentage
// points of the normal distribution" (1988).
INLINE T F(normal_quantile)(T centred, T tails) {
    T r = REAL(0.180625) - (S)0.25f * centred * centred;
    T value = centred * ((S)0.5f
        * SEPTIC(r, 3.3871328727963666080, 1.3314166789178437745e2, 1.9715909503065514427e3,
                 1.3731693765509461125e4, 4.5921953931549871457e4, 6.7265770927008700853e4,
                 3.3430575583588128105e4, 2.5090809287301226727e3)
        / SEPTIC(r, 1.0, 4.2313330701600911252e1, 6.8718700749205790830e2, 5.3941960214247511077e3,
                 2.1213794301586595867e4, 3.9307895800092710610e4, 2.8729085735721942674e4,
                 5.2264952788528545610e3));
    T_MASK outer = fabs(centred) > REAL(0.85);
    if (!ANY(outer)) return value;
    T depth = sqrt(REAL_LN2 - log(tails));
    r = depth - REAL(1.6);
    T tail = SEPTIC(r, 1.42343711074968357734, 4.63033784615654529590, 5.76949722146069140550,
                    3.64784832476320460504, 1.27045825245236838258, 2.41780725177450611770e-1,
                    2.27238449892691845833e-2, 7.74545014278341407640e-4)
           / SEPTIC(r, 1.0, 2.05319162663775882187, 1.67638483018380384940, 6.89767334985100004550e-1,
                    1.48103976427480074590e-1, 1.51986665636164571966e-2, 5.47593808499534494600e-4,
                    1.05075007164441684324e-9);
    if (ANY(depth > (S)5)) {
        r = depth - (S)5;
        T far = SEPTIC(r, 6.65790464350110377720, 5.46378491116411436990, 1.78482653991729133580,
                       2.96560571828504891230e-1, 2.65321895265761230930e-2, 1.24266094738807843860e-3,
                       2.71155556874348757815e-5, 2.01033439929228813265e-7)
              / SEPTIC(r, 1.0, 5.99832206555887937690e-1, 1.36929880922735805310e-1, 1.48753612908506148525e-2,
                       7.86869131145613259100e-4, 1.84631831751005468180e-5, 1.42151175831644588870e-7,
                       2.04426310338993978564e-15);
        tail = tails == (S)0 ? (T)INFINITY : depth > (S)5 ? far : tail;
    }
    return outer ? copysign(tail, centred) : value;
}

INLINE T F(ndtri)(T a) { return F(normal_quantile)((S)2 * a - (S)1, (S)2 * fmin(a, (S)1 - a)); }
INLINE T F(erfinv)(T a) { return ROOT_HALF * F(normal_quantile)(a + (S)0, (S)1 - fabs(a)); }
INLINE T F(erfcinv)(T a) { return -ROOT_HALF * F(normal_quantile)(a - (S)1, fmin(a, (S)2 - a)); }

// Near a half, the ratio is near 1, and its logarithm would lose digits.
INLINE T F(logit)(T a) {
    return a < (S)0.25f ? log(a / ((S)1 - a)) : log1p(((S)2 * a - (S)1) / ((S)1 - a));
}

INLINE T_MASK F(is_pole)(T a) { return a < (S)0 && a == trunc(a); }

INLINE T F(gammasgn)(T a) {
    T half_floor = (S)0.5f * floor(a);
    T sign = a < (S)0 && half_floor == floor(half_floor) ? (T)1 : copysign((T)1, a);
    return isnan(a) || F(is_pole)(a) ? (T)NAN : sign;
}

// Where the gamma function overflows, its reciprocal may still be a subnormal number.
INLINE T F(rgamma)(T a) {
    T value = (S)1 / tgamma(a);
    if (ANY(value == (S)0)) value = value != (S)0 ? value : fabs(a) < (S)1 ? a : exp(-lgamma(a));
    return F(is_pole)(a) ? (T)0 : value;
}

// The digamma function, as its difference from the value at its positive root, so that nothing cancels there.
// The recurrence (DLMF 5.5.2) moves both arguments up to where the asymptotic series (5.11.2) holds, and the
// series' difference is a divided difference times a multiple of `gap`. Negative arguments reflect (5.5.4).
INLINE T F(psi)(T a) {
    const int shift = BITS == 64 ? 9 : 3, terms = BITS == 64 ? 7 : 3;
    const S root = REAL(1.46163214496836234126), v = (S)1 / (root + (S)shift);
    const S root_rest = BITS == 64 ? REAL(9.5499954299656977e-17) : REAL(1.2438149938918910e-8);
    const S series[] = {(S)1 / 12, (S)-1 / 120, (S)1 / 252, (S)-1 / 240, (S)1 / 132, (S)-691 / 32760, (S)1 / 12};
    T x = a < (S)0 ? (S)1 - a : a, gap = (x - root) - root_rest, u = (S)1 / (x + (S)shift), divided = (T)0;
    S at_root = 0;
    UNROLL for (int k = terms - 1; k >= 0; k--) {
        at_root = at_root * v * v + series[k];
        divided = fma(divided, u * u, (T)at_root);
    }
    T value = gap * u * v * fma(u + v, divided, (T)0.5f) + log1p(gap * v);
    UNROLL for (int k = shift - 1; k >= 0; k--) value += gap * ((S)1 / (root + (S)k)) / (x + (S)k);
    if (ANY(a < (S)0)) {
        T turn = a - rint(a);
        value = a < (S)0 ? value - REAL_PI * cospi(turn) / sinpi(turn) : value;
    }
    return F(is_pole)(a) ? (T)NAN : a == (S)0 ? copysign((T)INFINITY, -a) : a == (S)INFINITY ? a : value;
}

// The modified Bessel function of order 0 or 1, times exp(-|a|) if `scaled`: its power series, then its
// asymptotic series (DLMF 10.25.2 and 10.40.1). They change where the smallest asymptotic term is below an ulp.
INLINE T F(bessel_i)(T a, const int order, const bool scaled) {
    const int change = BITS == 64 ? 20 : 10, terms = BITS == 64 ? 36 : 18;
    T x = fabs(a), square = (S)0.25f * x * x, inverse = (S)0.125f / x, near = (T)1, far = (T)1;
    UNROLL for (int k = terms; k > 0; k--) {
        near = fma(near, square * ((S)1 / (S)(k * (k + order))), (T)1);
        far = fma(far, inverse * ((S)((2 * k - 1) * (2 * k - 1) - 4 * order) / (S)k), (T)1);
    }
    near = order ? near * (S)0.5f * x : near;
    far /= sqrt(x) * REAL(2.50662827463100050242);
    // SciPy computes float32 in float64, where exp(x) overflows no sooner than the result.
    T growth = exp(scaled ? -x : BITS == 64 ? x : (S)0.5f * x);
    T value = x <= (S)change ? (scaled ? near * growth : near)
                             : (scaled ? far : BITS == 64 ? far * growth : far * growth * growth);
    return order && ANY(a < (S)0) ? (a < (S)0 ? -value : value) : value;
}

// In float32, as above, the result may be finite where exp(a) is not.
INLINE T F(exprel)(T a) {
    T value = expm1(a) / a;
    if (BITS == 32 && ANY(isinf(value))) {
        T root = exp((S)0.5f * a);
        value = isinf(value) ? root / a * root : value;
    }
    return a == (S)0 ? (T)1 : a == (S)INFINITY ? a : value;
}

// log(a / b) of positive numbers, also where they are close, and where their ratio is out of range.
INLINE T F(log_ratio)(T a, T b) {
    T ratio = a / b;
    T value = ratio > (S)0.5f && ratio < (S)2 ? log1p((a - b) / b) : log(ratio);
    return ANY(!isnormal(ratio)) ? (isnormal(ratio) ? value : log(a) - log(b)) : value;
}

// `inside` where both are positive, `at_zero` on the edge a = 0, and infinity outside.
INLINE T F(divergence)(T a, T b, T inside, T at_zero) {
    T value = a > (S)0 && b > (S)0 ? inside : a == (S)0 && b >= (S)0 ? at_zero : (T)INFINITY;
    return isunordered(a, b) ? (T)NAN : value;
}

INLINE T F(huber)(T delta, T r) {
    T value = fabs(r) <= delta ? (S)0.5f * r * r : delta * (fabs(r) - (S)0.5f * delta);
    return delta < (S)0 ? (T)INFINITY : value;
}

// The Box-Cox transform of the number with this logarithm. A large power may overflow before it is divided.
INLINE T F(boxcox)(T logarithm, T lambda) {
    T exponent = lambda * logarithm, value = expm1(exponent) / lambda;
    if (ANY(isinf(value))) {
        T large = copysign(exp(exponent - log(fabs(lambda))), lambda) - (S)1 / lambda;
        value = isinf(value) && exponent > (S)1 ? large : value;
    }
    return fabs(lambda) < REAL(1e-19) || fabs(exponent) < (S)0x1p-60f ? logarithm : value;
}

// The logarithm of the number with this Box-Cox transform.
INLINE T F(unboxcox)(T a, T lambda) {
    T product = lambda * a, logarithm = log1p(product);
    if (ANY(product == (S)INFINITY))
        logarithm = product == (S)INFINITY ? log(fabs(a)) + log(fabs(lambda)) : logarithm;
    return lambda == (S)0 || fabs(product) < (S)0x1p-60f ? a : logarithm / lambda;
}

#undef ROOT_HALF
#undef STEP
#undef SEPTIC
