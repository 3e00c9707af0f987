# Each row comes with one number from the caller's generator, which seeds a SplitMix64 sequence of
# its own (Steele, Lea and Flood, 2014). So no row depends on another, or on threads. The seed
# itself is never used as a draw: a caller who made covariates or responses from the same seed
# would get correlated results.

# Where each use starts in the sequence.
cdef const uint64_t GAMMA_STREAM = 0
cdef const uint64_t COUNT_STREAM = 1ULL << 32
cdef const uint64_t QUANTILE_STREAM = 2ULL << 32
cdef const uint64_t RESIDUAL_STREAM = 3ULL << 32


cdef inline double uniform_draw(double seed, uint64_t k) noexcept nogil:
    """The k-th number of the row's sequence, in (0, 1)."""
    cdef Bits bits, one
    one.real = 1
    bits.real = seed
    cdef uint64_t z = bits.integer + (k + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    bits.integer = one.integer | ((z ^ (z >> 31)) >> 12)
    return bits.real - (1 - 0.5 / 4503599627370496.)
