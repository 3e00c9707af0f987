"""What the drivers, compiled once, share with the kernels, compiled for each instruction set."""

from libc.stdint cimport int32_t, int64_t


cpdef enum:
    BLOCK = 256  # rows a kernel sees at a time: a dozen such arrays stay in the first-level cache
    DERIVATIVES = 10  # the value, the gradient, and the Hessian's upper triangle by rows
    MAX_POWER = 1000  # the contour integral loses a factor p of accuracy
    WIDEST = 8  # doubles in the widest vector
    SCALARS = 8  # sums of single numbers, which come first in a request's output
    CONSTANT_LANE = 2  # in a row of sums, after the score and its derivative in p


cpdef enum Operation:
    DEVIANCE
    LOG_DENSITY
    DENSITY
    LOG_DENSITY_DERIVATIVES
    DRAW
    SADDLEPOINT_ERROR
    LOG_ROUNDED
    CDF
    SF
    LOG_CDF
    LOG_SF
    PPF
    ISF
    QUANTILE_RESIDUAL


cpdef enum Method:
    EXACT
    SERIES
    SADDLEPOINT


cdef struct Block:
    Operation operation
    Method method
    int n
    Py_ssize_t total_rows  # of the whole call, which decides whether a table pays
    bint same_p
    bint same_phi
    const double* y  # or a probability for quantiles, or a seed for draws
    const double* mu
    const double* phi
    const double* p
    const double* extra  # the recording step, or a residual's seed


cdef struct Column:
    const char* data
    Py_ssize_t stride
    int itemsize


cdef struct Rows:
    Py_ssize_t n
    int n_dense
    const Column* dense
    const double* centres
    int n_codes  # the largest category comes last
    const Column* codes
    const int32_t* first_column  # of each category among the raw columns
    const int32_t* first_lane  # and within a row of sums
    const int64_t* sparse_starts  # NULL without sparse columns
    const int32_t* sparse_columns
    const double* sparse_values
    int dense_lanes  # score, its p-derivative, constant and dense columns, padded to WIDEST
    Py_ssize_t lanes
    const double* y
    const double* weights  # these three may be NULL
    const double* frequencies
    const double* offset
    double link  # mu^link is linear in the coefficients; 0 for log


cpdef enum Sum:
    # Sums over the design, named for the weight that a row has in X'WX.
    OBSERVED
    EXPECTED
    SQUARED_SCORE
    EVERY_ROW
    POSITIVE_ROWS
    # Sums over the positive responses.
    NORMALISER
    SADDLEPOINT_NORMALISER
    HISTOGRAM


cdef struct Request:
    Sum kind
    double p
    const double* coefficients  # one for each raw column
    double origin  # log phi, or the histogram's first point
    double step
    Py_ssize_t start  # where its sums go
    Py_ssize_t size


cdef struct Kernels:
    # Scratch memory is a pointer that starts as NULL, belongs to one thread and ends in release.
    # A kernel that cannot allocate, or meets impossible parameters, writes NaN.
    void (*evaluate)(void** scratch, const Block* block, double* out) noexcept nogil
    void (*release)(void* scratch) noexcept nogil
    double (*weighted_sum)(int n, const double* values, const double* weights) noexcept nogil
    bint (*may_hold_nan)(int n, const double* values) noexcept nogil
    double (*deviance)(double y, double mu, double p) noexcept nogil
    double (*log_density)(double y, double mu, double phi, double p) noexcept nogil
    bint (*add_sums)(
        void** scratches, const Rows* rows, Py_ssize_t start, Py_ssize_t stop,
        int n_requests, const Request* requests, double* sums,
    ) noexcept nogil
    bint (*predict)(
        const Rows* rows, Py_ssize_t start, Py_ssize_t stop, const double* coefficients,
        double* out,
    ) noexcept nogil
    bint (*scan)(
        double p, double origin, double step, int n_bins, const double* histogram,
        int n_shifts, double* out,
    ) noexcept nogil


cdef inline double* aligned(void* memory) noexcept nogil:
    """The next cache line's start. A vector that straddles two lines is slow to update."""
    return <double*>((<size_t>memory + 63) // 64 * 64)
