# Sums over short arrays. A compiler may not reorder additions, so the lanes are spelled out.


cdef inline double add_lanes(const double* lanes) noexcept nogil:
    cdef double result = 0
    cdef int k
    for k in range(LANES):
        result += lanes[k]
    return result


cdef double weighted_sum(int n, const double* values, const double* weights) noexcept nogil:
    """Weights may be NULL."""
    cdef double[LANES] lanes
    cdef int i, whole = n - n % LANES
    memset(lanes, 0, sizeof(lanes))
    cdef Lanes total = (<Lanes*>lanes)[0]
    if weights == NULL:
        for i in range(whole // LANES):
            total += (<const Lanes*>values)[i]
    else:
        for i in range(whole // LANES):
            total += (<const Lanes*>values)[i] * (<const Lanes*>weights)[i]
    (<Lanes*>lanes)[0] = total
    cdef double result = add_lanes(lanes)
    for i in range(whole, n):
        result += values[i] if weights == NULL else values[i] * weights[i]
    return result


cdef bint any_nan(int n, const double* values) noexcept nogil:
    cdef int64_t i, count = 0
    for i in range(n):
        count += values[i] != values[i]
    return count > 0


cdef inline double largest(int n, const double* values) noexcept nogil:
    """For an even n; two chains halve the wait."""
    cdef double even = -INFINITY, odd = -INFINITY
    cdef int i
    for i in range(n // 2):
        even = larger(even, values[2 * i])
        odd = larger(odd, values[2 * i + 1])
    return larger(even, odd)
