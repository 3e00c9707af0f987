"""What the drivers, compiled once, share with the kernels, compiled for each instruction set."""

from cytweedie._kernels.requests cimport Request, Rows


cpdef enum:
    BLOCK = 256  # rows a kernel sees at a time: a dozen such arrays stay in the first-level cache
    GRADIENT = 4  # outputs: the value and its three derivatives
    DERIVATIVES = 10  # the value, the gradient, and the Hessian's upper triangle by rows
    MAX_POWER = 1000  # the contour integral loses a factor p of accuracy
    WIDEST = 8  # doubles in the widest vector


cpdef enum Operation:
    DEVIANCE
    LOG_DENSITY
    DENSITY
    LOG_DENSITY_GRADIENT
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
    LOG_RECORDED
    LOG_RECORDED_GRADIENT
    LOG_RECORDED_DERIVATIVES
    LATENT_MEAN
    RECORDED_VARIANCE
    LIMITED_MEAN
    STOP_LOSS
    TAIL_MEAN
    CRPS


cpdef enum Option:
    # Added to an Operation.
    NAN_FOR_FAULTS = 256  # impossible parameters give NaN, and no error
    SINGLE_PRECISION = 512  # of a gradient's storage


cpdef enum Method:
    EXACT
    SERIES
    SADDLEPOINT


cdef struct Block:
    Operation operation
    Method method
    int n
    Py_ssize_t total_rows  # of the whole call, which decides whether a table pays
    bint same_y  # throughout the call
    bint same_p
    bint same_phi
    const double* y  # or a probability for quantiles, or a seed for draws
    const double* mu
    const double* phi
    const double* p
    const double* extra  # the recording step, or a residual's seed
    void** shared  # by the call's threads; it starts as NULL and ends in release_shared


cdef struct Kernels:
    # Scratch memory is a pointer that starts as NULL, belongs to one thread and ends in release.
    # A kernel that cannot allocate, or meets impossible parameters, writes NaN.
    void (*evaluate)(void** scratch, const Block* block, double* out) noexcept nogil
    void (*release)(void* scratch) noexcept nogil
    void (*release_shared)(void* shared) noexcept nogil
    double (*weighted_sum)(int n, const double* values, const double* weights) noexcept nogil
    bint (*may_hold_nan)(int n, const double* values) noexcept nogil
    void (*widen)(int n, const float* values, double* out) noexcept nogil
    void (*narrow)(int n, const double* values, float* out) noexcept nogil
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
    void (*lattice)(double p, Py_ssize_t first, double step, int n, double* out) noexcept nogil
    void (*correlate)(
        int n_bins, const double* histogram, int n_shifts, const double* lattice, double* out
    ) noexcept nogil


cdef inline bint is_recorded(Operation operation) noexcept nogil:
    """Whether the operation is one of recorded.pxi, on values recorded to a step."""
    return LOG_RECORDED <= operation <= RECORDED_VARIANCE


cdef inline int output_count(Operation operation) noexcept nogil:
    if operation in (LOG_DENSITY_GRADIENT, LOG_RECORDED_GRADIENT):
        return GRADIENT
    return DERIVATIVES if operation in (LOG_DENSITY_DERIVATIVES, LOG_RECORDED_DERIVATIVES) else 1


cdef inline double* aligned(void* memory) noexcept nogil:
    """The next cache line's start. A vector that straddles two lines is slow to update."""
    return <double*>((<size_t>memory + 63) // 64 * 64)
