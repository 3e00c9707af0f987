"""What a pass over a model's rows is given, and what may be asked of it."""

from libc.stdint cimport int32_t, int64_t


cpdef enum:
    SCALARS = 8  # sums of single numbers, which come first in a request's output
    CONSTANT_LANE = 2  # in a row of sums, after the score and its derivative in p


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
    Py_ssize_t n_raw
    const double* y
    const double* weights  # these four may be NULL
    const double* frequencies
    const double* offset
    const double* claims  # the count behind each amount
    double link  # mu^link is linear in the coefficients; 0 for log
    const Rows* dispersion  # the columns of the predictor for log phi, or NULL


cpdef enum Sum:
    # Sums over the design, named for the weight that a row has in X'WX.
    OBSERVED
    EXPECTED
    SQUARED_SCORE
    EVERY_ROW
    POSITIVE_ROWS
    DEVIANCE_ALONE  # with its derivatives, and the log link's expected weights
    LEVERAGE  # has an answer of its own, in joint.pxi
    # Sums over the positive responses.
    NORMALISER
    SERIES_NORMALISER  # the same, with no table of polynomials
    SADDLEPOINT_NORMALISER
    COUNT_NORMALISER  # of the joint density of counts and amounts
    HISTOGRAM


cdef struct Request:
    Sum kind
    double p
    const double* coefficients  # one for each raw column
    double origin  # log phi, or the histogram's first point
    double step
    const double* dispersion  # raw coefficients of log phi, or NULL if it is constant
    Sum normaliser  # which goes with those
    const double* covariance  # for leverages, laid out as X'WX is
    Py_ssize_t start  # where its sums go
    Py_ssize_t size
