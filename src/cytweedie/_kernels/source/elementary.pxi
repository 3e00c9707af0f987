# Elementary functions without branches or calls, so that loops over them vectorise.
# Polynomials not in remainders.pxi are Taylor's, cut where the next term is below 1e-16.

cdef extern from *:
    """
    typedef double* __restrict cytweedie_output;
    #if !defined(__GNUC__)
    #define CYTWEEDIE_LANES 1
    #define CYTWEEDIE_VECTOR(n)
    #else
    #if defined(__AVX512F__)
    #define CYTWEEDIE_LANES 8
    #elif defined(__AVX2__)
    #define CYTWEEDIE_LANES 4
    #else
    #define CYTWEEDIE_LANES 2
    #endif
    #define CYTWEEDIE_VECTOR(n) __attribute__((vector_size(8 * (n)), aligned(8), may_alias))
    #endif
    #define CYTWEEDIE_QUARTET (CYTWEEDIE_LANES < 4 ? CYTWEEDIE_LANES : 4)
    #if defined(__GNUC__)
    #define cytweedie_prefetch(address) __builtin_prefetch(address)
    #else
    #define cytweedie_prefetch(address)
    #endif
    typedef double cytweedie_lanes CYTWEEDIE_VECTOR(CYTWEEDIE_LANES);
    typedef double cytweedie_quartet CYTWEEDIE_VECTOR(CYTWEEDIE_QUARTET);
    """
    ctypedef double* Output "cytweedie_output"  # overlaps nothing else that the function reads
    ctypedef double Lanes "cytweedie_lanes"  # one vector register
    ctypedef double Quartet "cytweedie_quartet"  # the same, but of at most four doubles
    void prefetch "cytweedie_prefetch"(const void* address) noexcept nogil
    enum:
        LANES "CYTWEEDIE_LANES"
        QUARTET "CYTWEEDIE_QUARTET"


cdef union Bits:
    double real
    uint64_t integer


cdef const double PI = 3.141592653589793
cdef const double LOG_SQRT_2PI = 0.9189385332046728
cdef const double LOG_2 = 0.6931471805599453
# log 2 in two parts; the first is 1453635 / 2^21, so its product with an exponent is exact.
cdef const double LOG_2_HIGH = 1453635.0 / 2097152.0
cdef const double LOG_2_LOW = -1.904654299957768e-09
# Adding 1.5 * 2^52 rounds to an integer, which is left in the low bits.
cdef const double ROUNDER = 6755399441055744.0
cdef const double LARGEST_EXPONENT = 708.0


cdef inline double larger(double a, double b) noexcept nogil:
    """A NaN in the first argument passes through, here and in `smaller`."""
    return b if a < b else a


cdef inline double smaller(double a, double b) noexcept nogil:
    return b if a > b else a


cdef struct Exponential:
    # exp(x) = scale * (1 + linear + curved), where the scale is a power of 2.
    double scale
    double linear
    double curved


cdef inline Exponential split_exp(double x) noexcept nogil:
    """For x within +-LARGEST_EXPONENT."""
    cdef Exponential e
    cdef Bits rounded
    rounded.real = x * (1 / LOG_2) + ROUNDER
    cdef double k = rounded.real - ROUNDER
    cdef double r = x - k * LOG_2_HIGH - k * LOG_2_LOW
    cdef double r2 = r * r
    cdef double r4 = r2 * r2
    rounded.integer = (rounded.integer + 1023) << 52
    e.scale = rounded.real
    e.linear = r
    e.curved = r2 * (
        (EXP_0 + r * EXP_1 + r2 * (EXP_2 + r * EXP_3))
        + r4 * (EXP_4 + r * EXP_5 + r2 * (EXP_6 + r * EXP_7) + r4 * (EXP_8 + r * EXP_9))
    )
    return e


cdef inline double saturate(double x) noexcept nogil:
    return smaller(larger(x, -LARGEST_EXPONENT), LARGEST_EXPONENT)


cdef inline double vexp_in_range(double x) noexcept nogil:
    cdef Exponential e = split_exp(x)
    return e.scale + e.scale * (e.linear + e.curved)


cdef inline double vexp(double x) noexcept nogil:
    """exp(x), saturating near the ends of the normal doubles."""
    return vexp_in_range(saturate(x))


cdef inline double vexpm1(double x) noexcept nogil:
    cdef Exponential e = split_exp(saturate(x))
    return (e.scale - 1) + e.scale * (e.linear + e.curved)


cdef inline double exp_above_tangent(double x) noexcept nogil:
    """exp(x) - 1 - x, with relative accuracy near zero, for x in range."""
    cdef Exponential e = split_exp(x)
    return ((e.scale - 1) + (e.scale * e.linear - x)) + e.scale * e.curved


cdef inline double vexp_unlimited(double x) noexcept nogil:
    """exp(x), going on to subnormal numbers, zero and infinity."""
    cdef double root = vexp(0.5 * x)
    return root * root


cdef inline double relative_to_top(double exponent) noexcept nogil:
    """exp of a term's exponent less the largest; the floor keeps slow subnormals out of sums."""
    return vexp_in_range(larger(exponent, -300))


cdef inline double atanh_excess(double w) noexcept nogil:
    """(atanh(s) - s) / s^3 at w = s^2, for |w| < 0.04. At w = -s^2 it is (s - atan(s)) / s^3."""
    cdef double w2 = w * w
    cdef double w4 = w2 * w2
    return (
        (1. / 3 + w * (1. / 5) + w2 * (1. / 7 + w * (1. / 9)))
        + w4 * (
            (1. / 11 + w * (1. / 13) + w2 * (1. / 15 + w * (1. / 17)))
            + w4 * (1. / 19 + w * (1. / 21))
        )
    )


cdef struct Logarithm:
    double value
    double below_tangent  # x - 1 - log x


cdef inline double binary_exponent(double x, double* fraction) noexcept nogil:
    """The k of x = 2^k (1 + fraction), with 1 + fraction within a factor sqrt(2) of 1."""
    cdef Bits mantissa, exponent, one, root_half
    one.real = 1
    root_half.real = 0.7071067811865476
    mantissa.real = x
    cdef uint64_t shifted = mantissa.integer + (one.integer - root_half.integer)
    mantissa.integer = (shifted & 0xFFFFFFFFFFFFFULL) + root_half.integer
    exponent.real = ROUNDER
    exponent.integer += shifted >> 52
    fraction[0] = mantissa.real - 1
    return exponent.real - (ROUNDER + 1023)


cdef inline double log_deficit(double f) noexcept nogil:
    """f - log(1 + f), for such a fraction."""
    cdef double s = f / (2 + f)
    cdef double w = s * s
    cdef double w2 = w * w
    return s * f - (s * w) * (
        (2 * ATANH_0 + w * (2 * ATANH_1) + w2 * (2 * ATANH_2 + w * (2 * ATANH_3)))
        + (w2 * w2) * (2 * ATANH_4 + w * (2 * ATANH_5) + w2 * (2 * ATANH_6))
    )


cdef inline double vlog(double x) noexcept nogil:
    """log(x) for a positive normal x."""
    cdef double f
    cdef double k = binary_exponent(x, &f)
    return k * LOG_2_HIGH + (f - (log_deficit(f) - k * LOG_2_LOW))


cdef inline Logarithm vlog_near_one(double x, double excess) noexcept nogil:
    """With relative accuracy near 1, from an unrounded excess = x - 1."""
    cdef Logarithm result
    cdef double f
    cdef double k = binary_exponent(x, &f)
    f = excess if k == 0 else f
    cdef double deficit = log_deficit(f) - k * LOG_2
    result.value = f - deficit
    result.below_tangent = (excess - f) + deficit
    return result


cdef inline double vlog1p(double x) noexcept nogil:
    return vlog_near_one(1 + x, x).value


cdef inline double cosine_pair(double n, double square, double rest) noexcept nogil:
    cdef double first = square * (1 / (n * (n + 1))), second = square * (1 / ((n + 2) * (n + 3)))
    return first * (second * (1 + rest) - 1)


cdef inline double cosine_series(double square, double start) noexcept nogil:
    """cos u - 1 from start = 1, or sin(u) / u - 1 from start = 2, for |u| up to pi / 2."""
    return cosine_pair(start, square, cosine_pair(start + 4, square, cosine_pair(
        start + 8, square, cosine_pair(start + 12, square, cosine_pair(start + 16, square, 0))
    )))


cdef inline double vangle(double rise, double run) noexcept nogil:
    """atan2(rise, run) for a positive rise, from the nearest multiple of pi/8."""
    cdef double low = smaller(rise, fabs(run))
    cdef double high = larger(rise, fabs(run))
    cdef bint past_first = low > 0.19891 * high  # tan(pi/16)
    cdef bint past_second = low > 0.66818 * high  # tan(3 pi/16)
    cdef double tangent = 0.41421356237309503 if past_first else 0.
    cdef double angle = PI / 8 if past_first else 0.
    tangent = 1. if past_second else tangent
    angle = PI / 4 if past_second else angle
    cdef double s = (low - tangent * high) / (high + tangent * low)
    angle += s - s * s * s * atanh_excess(-s * s)
    angle = PI / 2 - angle if rise > fabs(run) else angle
    return PI - angle if run < 0 else angle


cdef inline double log_add(double a, double b) noexcept nogil:
    cdef double top = larger(a, b)
    return top if top == -INFINITY else top + log1p(exp(smaller(a, b) - top))


cdef inline double log_complement(double log_probability) noexcept nogil:
    """log(1 - P) from log P."""
    if log_probability > -LOG_2:
        return log(-expm1(smaller(log_probability, 0)))
    return log1p(-exp(log_probability))


cdef inline double log_ratio(double y, double mu) noexcept nogil:
    """log(y / mu) for any positive doubles, with relative accuracy near y = mu."""
    cdef double ratio = y / mu
    if 0.5 < ratio < 2:
        return vlog1p((y - mu) / mu)
    return vlog(ratio) if 1e-300 < ratio < 1e300 else log(y) - log(mu)
