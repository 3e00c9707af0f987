# Sums over short arrays. A compiler may not reorder additions, so the lanes are spelled out.


cdef inline Lanes product_at(const double* values, const double* weights, int i) noexcept nogil:
    if weights == NULL:
        return (<const Lanes*>(values + i))[0]
    return (<const Lanes*>(values + i))[0] * (<const Lanes*>(weights + i))[0]


cdef inline double inline_sum(int n, const double* values, const double* weights) noexcept nogil:
    cdef double[LANES] lanes
    cdef int k, i = 0
    memset(lanes, 0, sizeof(lanes))
    cdef Lanes total = (<Lanes*>lanes)[0]
    while i + 4 * LANES <= n:
        total += (product_at(values, weights, i) + product_at(values, weights, i + LANES)) + (
            product_at(values, weights, i + 2 * LANES) + product_at(values, weights, i + 3 * LANES)
        )
        i += 4 * LANES
    while i + LANES <= n:
        total += product_at(values, weights, i)
        i += LANES
    (<Lanes*>lanes)[0] = total
    for k in range(LANES // 2):
        lanes[k] += lanes[k + LANES // 2]
    for k in range(LANES // 4):
        lanes[k] += lanes[k + LANES // 4]
    cdef double result = lanes[0] + lanes[1] if LANES == 8 else lanes[0]
    for k in range(i, n):
        result += values[k] if weights == NULL else values[k] * weights[k]
    return result


cdef double weighted_sum(int n, const double* values, const double* weights) noexcept nogil:
    """Weights may be NULL."""
    return inline_sum(n, values, NULL) if weights == NULL else inline_sum(n, values, weights)


cdef bint may_hold_nan(int n, const double* values) noexcept nogil:
    return isnan(weighted_sum(n, values, NULL))


cdef inline void fill(int n, double value, Output out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = value


cdef inline double largest(int n, const double* values) noexcept nogil:
    """For an even n; two chains halve the wait."""
    cdef double even = -INFINITY, odd = -INFINITY
    cdef int i
    for i in range(n // 2):
        even = larger(even, values[2 * i])
        odd = larger(odd, values[2 * i + 1])
    return larger(even, odd)
