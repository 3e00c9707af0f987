# Numbers that carry their first and second derivatives.

cdef enum:
    OUTPUTS = 6  # the fields of a Jet
    MAX_TERMS = 128  # of a sum; the longest has 126, just short of m / q = 50 near p = 2


cdef struct Dual:
    # A function of one variable.
    double value
    double first
    double second


cdef struct Jet:
    # A function of t = log(phi y^(p-2)) and p.
    double value
    double t
    double p
    double tt
    double tp
    double pp


cdef inline Dual dual(double value, double first, double second) noexcept nogil:
    cdef Dual result
    result.value = value
    result.first = first
    result.second = second
    return result


cdef inline Dual plus(Dual a, Dual b) noexcept nogil:
    return dual(a.value + b.value, a.first + b.first, a.second + b.second)


cdef inline Dual affine(double scale, Dual a, double shift) noexcept nogil:
    return dual(scale * a.value + shift, scale * a.first, scale * a.second)


cdef inline Dual minus(Dual a, Dual b) noexcept nogil:
    return plus(a, affine(-1, b, 0))


cdef inline Dual times(Dual a, Dual b) noexcept nogil:
    return dual(
        a.value * b.value,
        a.first * b.value + a.value * b.first,
        a.second * b.value + 2 * a.first * b.first + a.value * b.second,
    )


cdef inline Dual compose(Dual outer, Dual inner) noexcept nogil:
    """The chain rule; `outer` is taken at inner.value."""
    return dual(
        outer.value,
        outer.first * inner.first,
        outer.second * inner.first * inner.first + outer.first * inner.second,
    )


cdef inline Dual reciprocal(Dual a) noexcept nogil:
    cdef double r = 1 / a.value
    return compose(dual(r, -r * r, 2 * r * r * r), a)


cdef inline Dual with_log(double log_value, Dual a) noexcept nogil:
    """log(a), given its value."""
    cdef double slope = a.first / a.value
    return dual(log_value, slope, a.second / a.value - slope * slope)


cdef inline Dual logarithm(Dual a) noexcept nogil:
    return with_log(vlog(a.value), a)


cdef inline Dual relative_exp(double z, double one, double excess) noexcept nogil:
    """one * expm1(z) / z, given excess = one * expm1(z)."""
    cdef double top = one + excess, inverse = 1 / z
    cdef double value = excess * inverse
    cdef double first = (top - value) * inverse
    cdef double second = (top - 2 * first) * inverse
    # Near zero that recurrence cancels, so run it downwards from sum z^k / (k! (k + 3)).
    cdef double z2 = z * z
    cdef double z4 = z2 * z2
    cdef double near_second = one * (
        (1. / 3 + z * (1. / 4) + z2 * (1. / 10 + z * (1. / 36)))
        + z4 * (
            (1. / 168 + z * (1. / 960) + z2 * (1. / 6480 + z * (1. / 50400)))
            + z4 * (1. / 443520 + z * (1. / 4354560) + z2 * (1. / 47174400))
        )
    )
    cdef double near_first = 0.5 * (top - z * near_second)
    cdef double near_value = top - z * near_first
    cdef bint near = fabs(z) < 0.25
    return dual(
        near_value if near else value,
        near_first if near else first,
        near_second if near else second,
    )


cdef inline Jet flat_jet(double value) noexcept nogil:
    cdef Jet result
    result.value = value
    result.t = result.p = result.tt = result.tp = result.pp = 0
    return result


cdef inline void store_term(double[OUTPUTS][MAX_TERMS] parts, int k, Jet term) noexcept nogil:
    """A term of a sum with its derivatives, given its value and those of its logarithm."""
    parts[0][k] = term.value
    parts[1][k] = term.value * term.t
    parts[2][k] = term.value * term.p
    parts[3][k] = term.value * (term.tt + term.t * term.t)
    parts[4][k] = term.value * (term.tp + term.t * term.p)
    parts[5][k] = term.value * (term.pp + term.p * term.p)


cdef inline void add_log_derivatives(
    Jet* result, double[OUTPUTS][MAX_TERMS] parts, int count
) noexcept nogil:
    """Add the derivatives of the logarithm of the stored terms' sum."""
    cdef double inverse = 1 / inline_sum(count, parts[0], NULL)
    cdef double t = inline_sum(count, parts[1], NULL) * inverse
    cdef double p = inline_sum(count, parts[2], NULL) * inverse
    result.t += t
    result.p += p
    result.tt += inline_sum(count, parts[3], NULL) * inverse - t * t
    result.tp += inline_sum(count, parts[4], NULL) * inverse - t * p
    result.pp += inline_sum(count, parts[5], NULL) * inverse - p * p
