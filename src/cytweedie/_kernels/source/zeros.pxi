# Where most responses are zero, only the other rows go through the longer loops.


cdef inline int find_nonzero(int n, const double* y, int* index) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    cdef Bits bits
    for i in range(n):
        bits.real = y[i]
        index[count] = i
        count += (bits.integer << 1) != 0
    return count


cdef int find_few_nonzero(int n, const double* y, int* index) noexcept nogil:
    """The same, faster where they are few: mark 64 rows in a word, and visit only its set bits."""
    cdef Py_ssize_t start, count = 0
    cdef uint64_t k, marks
    cdef Bits lowest
    for start in range(0, n, 64):
        marks = 0
        for k in range(<uint64_t>min(n - start, 64)):
            marks |= <uint64_t>(y[start + k] != 0) << k
        while marks:
            lowest.real = <int64_t>(marks & (~marks + 1))
            index[count] = start + (lowest.integer >> 52 & 2047) - 1023
            count += 1
            marks &= marks - 1
    return count


cdef inline const double* gather(
    int n, const int* index, const double* values, Output out
) noexcept nogil:
    cdef int i
    for i in range(n):
        out[i] = values[index[i]]
    return out


cdef inline void scatter(int n, const int* index, const double* values, Output out) noexcept nogil:
    cdef int i
    for i in range(n):
        out[index[i]] = values[i]


cdef inline bint is_mostly_zero(const Block* b) noexcept nogil:
    """Judged by the block's first rows; only speed depends on it."""
    cdef int i, zeros = 0, sampled = min(b.n, 32)
    for i in range(sampled):
        zeros += b.y[i] == 0
    return 2 * zeros > sampled


cdef struct Nonzero:
    Block block
    int[BLOCK] index
    double[4][BLOCK] arguments


cdef void keep_nonzero(const Block* b, Nonzero* kept) noexcept nogil:
    cdef int n = find_few_nonzero(b.n, b.y, kept.index)
    kept.block = b[0]
    kept.block.n = n
    kept.block.total_rows = <Py_ssize_t>(b.total_rows * (<double>n / b.n))
    kept.block.y = gather(n, kept.index, b.y, kept.arguments[0])
    kept.block.mu = gather(n, kept.index, b.mu, kept.arguments[1])
    if n and not b.same_phi:
        kept.block.phi = gather(n, kept.index, b.phi, kept.arguments[2])
    if n and not b.same_p:
        kept.block.p = gather(n, kept.index, b.p, kept.arguments[3])
