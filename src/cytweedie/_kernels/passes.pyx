"""Passes over a chunk of a model's rows: parameters go in, additive sums come out."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from cytweedie._kernels.dispatch cimport active
from cytweedie._kernels.interface cimport *
from cytweedie._kernels.job cimport Job, Task
from cytweedie._kernels.requests cimport *

import functools

import numpy as np

from cytweedie._kernels.messages import DesignSums, Jet, Leverages

cnp.import_array()

cdef enum:
    MAX_TASKS = 64
    STRETCH = 256  # points of a lattice that are made and kept together
    MAX_PARTIAL_SUMS = 1 << 23  # doubles, over all tasks

cdef int PLAIN = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST


cdef class Pass(Job):
    """A chunk's columns, as the kernels read them."""

    cdef const Kernels* kernels
    cdef Rows rows
    cdef Column* columns
    cdef double design_cost
    cdef list held

    def __cinit__(self):
        self.held = []

    def __dealloc__(self):
        free(self.columns)

    cdef const void* hold(self, values, int dtype, Py_ssize_t size) except? NULL:
        """The values' memory, converted if need be, for as long as the pass lives."""
        if values is None:
            return NULL
        cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(values, dtype, PLAIN)
        if cnp.PyArray_SIZE(array) != size:
            raise ValueError(f"expected {size} values, not {cnp.PyArray_SIZE(array)}")
        self.held.append(array)
        return cnp.PyArray_DATA(array)

    cdef const double* doubles(self, values, Py_ssize_t size) except? NULL:
        return <const double*>self.hold(values, cnp.NPY_DOUBLE, size)

    cdef const int32_t* integers(self, values, Py_ssize_t size) except? NULL:
        return <const int32_t*>self.hold(values, cnp.NPY_INT32, size)

    cdef int read(self, columns, offset, layout, centres) except -1:
        cdef cnp.ndarray column
        cdef int k
        codes = columns.codes
        arrays = [*columns.dense, *[codes[k] for k in layout.category_order]]
        self.kernels = active()
        self.columns = <Column*>calloc(len(arrays) + 1, sizeof(Column))
        if self.columns == NULL:
            raise MemoryError()
        for k, column in enumerate(arrays):
            column = cnp.PyArray_FROM_OF(column, cnp.NPY_ARRAY_ALIGNED)
            self.held.append(column)
            self.columns[k].data = <const char*>cnp.PyArray_DATA(column)
            self.columns[k].stride = cnp.PyArray_STRIDE(column, 0)
            self.columns[k].itemsize = cnp.PyArray_ITEMSIZE(column)
        self.rows.n = columns.n_rows
        self.rows.n_codes = len(codes)
        self.rows.n_dense = len(arrays) - self.rows.n_codes
        self.rows.dense = self.columns
        self.rows.codes = self.columns + self.rows.n_dense
        self.rows.centres = self.doubles(centres, self.rows.n_dense)
        self.rows.first_column = self.integers(layout.first_column, len(codes))
        self.rows.first_lane = self.integers(layout.first_lane, len(codes))
        self.rows.dense_lanes = layout.dense_lanes
        self.rows.lanes = layout.lanes
        self.rows.offset = self.doubles(offset, self.rows.n)
        self.rows.n_raw = layout.n_raw
        self.design_cost = 5 + len(arrays) * (1 + len(arrays) / 64.)
        matrix = columns.sparse
        if matrix is not None:
            self.rows.sparse_starts = <const int64_t*>self.hold(
                matrix.indptr, cnp.NPY_INT64, self.rows.n + 1
            )
            self.rows.sparse_columns = self.integers(matrix.indices, len(matrix.data))
            self.rows.sparse_values = self.doubles(matrix.data, len(matrix.data))
            self.design_cost += (matrix.nnz / (self.rows.n + 1.) + 1) ** 2
        return 0


cdef class SumPass(Pass):
    cdef Pass dispersion
    cdef Request* requests
    cdef int n_requests
    cdef Py_ssize_t size
    cdef Py_ssize_t stride  # between tasks' sums
    cdef double* partial

    def __dealloc__(self):
        free(self.requests)

    cpdef work(self, bint is_caller):
        cdef void** scratches = <void**>calloc(self.n_requests + 1, sizeof(void*))
        cdef Py_ssize_t claimed = 0
        cdef Task task
        cdef double* sums
        cdef int k
        if scratches == NULL:
            raise MemoryError()
        try:
            with nogil:
                while self.claim(is_caller, &claimed, &task):
                    sums = self.partial + task.number * self.stride
                    memset(sums, 0, self.size * sizeof(double))
                    if not self.kernels.add_sums(
                        scratches, &self.rows, task.start, task.stop, self.n_requests,
                        self.requests, sums,
                    ):
                        raise MemoryError()
        finally:
            for k in range(self.n_requests):
                self.kernels.release(scratches[k])
            free(scratches)


def add_sums(chunk, layout, centres, double link, list requests, dispersion=None):
    """The sums that `requests` ask for, end to end. `dispersion` is the predictor of log phi."""
    cdef SumPass job = SumPass.__new__(SumPass)
    cdef Request* request
    cdef double cost = 1
    job.read(chunk.columns, chunk.offset, layout, centres)
    job.rows.y = job.doubles(chunk.y, job.rows.n)
    job.rows.weights = job.doubles(chunk.weights, job.rows.n)
    job.rows.frequencies = job.doubles(chunk.frequencies, job.rows.n)
    job.rows.link = link
    if dispersion is not None:
        job.dispersion = Pass.__new__(Pass)
        job.dispersion.read(chunk.dispersion, None, dispersion.layout, dispersion.centres)
        job.rows.dispersion = &job.dispersion.rows
        job.design_cost += 4 + 2 * job.dispersion.design_cost
    job.requests = <Request*>calloc(len(requests) + 1, sizeof(Request))
    if job.requests == NULL:
        raise MemoryError()
    for asked in requests:
        request = &job.requests[job.n_requests]
        request.kind, request.p, request.size = <Sum><int>asked.kind, asked.p, asked.size
        request.coefficients = job.doubles(asked.coefficients, job.rows.n_raw)
        request.origin, request.step = asked.origin, asked.step
        if dispersion is not None:
            request.dispersion = job.doubles(asked.dispersion, job.dispersion.rows.n_raw)
            request.normaliser = <Sum><int>asked.normaliser
        if request.kind == LEVERAGE:
            request.covariance = job.doubles(asked.covariance, layout.size) + <int>SCALARS
        if COUNT_NORMALISER in (request.kind, request.normaliser):
            job.rows.claims = job.doubles(chunk.extra["counts"], job.rows.n)
        request.start = job.size
        job.size += request.size
        job.n_requests += 1
        cost += job.design_cost if request.kind < NORMALISER and request.size > SCALARS else 4
    # Each task clears and adds a copy of the sums, which should stay a small part of its work.
    cdef Py_ssize_t most = <Py_ssize_t>min(
        MAX_TASKS, job.rows.n * cost / (100. * job.size + 1), MAX_PARTIAL_SUMS / (job.size + 1.)
    )
    job.split(job.rows.n, cost, max(most, 1))
    job.stride = (job.size + WIDEST - 1) // WIDEST * WIDEST
    cdef cnp.ndarray memory = np.empty(job.n_tasks * job.stride + WIDEST)
    job.partial = aligned(cnp.PyArray_DATA(memory))
    job.run()
    cdef Py_ssize_t first = job.partial - <double*>cnp.PyArray_DATA(memory)
    if job.n_tasks == 1:
        return memory[first:first + job.size]
    cdef cnp.ndarray total = np.zeros(job.size)
    cdef double* sums = <double*>cnp.PyArray_DATA(total)
    cdef Py_ssize_t task, k
    with nogil:
        for task in range(job.n_tasks):
            for k in range(job.size):
                sums[k] += job.partial[task * job.stride + k]
    return total


def named_answers(list requests, total):
    """Cut what `add_sums` returns into an answer for each request. Only a histogram is an array."""
    cdef cnp.ndarray sums = cnp.PyArray_FROM_OTF(total, cnp.NPY_DOUBLE, PLAIN)  # Dask may misalign
    cdef const double* x
    cdef Py_ssize_t start = 0, stop
    cdef int kind
    answers = []
    for request in requests:
        kind, stop = request.kind, start + request.size
        x = <const double*>cnp.PyArray_GETPTR1(sums, start)
        if LEVERAGE < kind < HISTOGRAM:
            answer = tuple.__new__(Jet, (x[0], x[1], x[2], x[3], x[4], x[5]))
        elif kind < LEVERAGE:
            answer = (x[0], x[1], x[2], x[3], x[4], x[5], sums[start:stop])
            answer = tuple.__new__(DesignSums, answer)
        elif kind == LEVERAGE:
            slopes, n_raw = sums[start + SCALARS:stop], len(request.coefficients)
            answer = Leverages(x[0], x[1], slopes[:n_raw], slopes[n_raw:])
        else:
            answer = sums[start:stop]
        answers.append(answer)
        start = stop
    return answers


cdef class PredictPass(Pass):
    cdef const double* coefficients
    cdef double* out

    cpdef work(self, bint is_caller):
        cdef Py_ssize_t claimed = 0
        cdef Task task
        with nogil:
            while self.claim(is_caller, &claimed, &task):
                if not self.kernels.predict(
                    &self.rows, task.start, task.stop, self.coefficients, self.out
                ):
                    raise MemoryError()


def linear_predictor(columns, offset, layout, centres, coefficients):
    """(X - centres) coefficients + offset, with one coefficient for each raw column."""
    cdef PredictPass job = PredictPass.__new__(PredictPass)
    job.read(columns, offset, layout, centres)
    job.coefficients = job.doubles(coefficients, job.rows.n_raw)
    cdef cnp.ndarray out = np.empty(job.rows.n)
    job.out = <double*>cnp.PyArray_DATA(out)
    job.split(job.rows.n, 1 + 0.5 * (job.rows.n_dense + job.rows.n_codes), MAX_TASKS)
    job.run()
    return out


# Every profile scans the same few powers near 1, so their lattices are kept, in half a megabyte.
@functools.lru_cache(maxsize=256)
def _stretch(size_t kernels, double p, double step, Py_ssize_t number):
    cdef cnp.ndarray out = np.empty(STRETCH)
    (<const Kernels*>kernels).lattice(
        p, number * STRETCH, step, STRETCH, <double*>cnp.PyArray_DATA(out)
    )
    return out


def scan(double p, Py_ssize_t first, double step, histogram, int n_shifts):
    """The sum of C over a histogram of t whose first point is (first + k) step, for each k."""
    cdef int n_bins = len(histogram)
    cdef Py_ssize_t skipped = (first % STRETCH + STRETCH) % STRETCH
    cdef Py_ssize_t k, lowest = (first - skipped) // STRETCH
    cdef cnp.ndarray lattice = np.concatenate([
        _stretch(<size_t>active(), p, step, lowest + k)
        for k in range((skipped + n_bins + n_shifts) // STRETCH + 1)
    ])
    cdef cnp.ndarray counts = cnp.PyArray_FROM_OTF(histogram, cnp.NPY_DOUBLE, PLAIN)
    cdef cnp.ndarray out = np.zeros(n_shifts)
    active().correlate(
        n_bins, <const double*>cnp.PyArray_DATA(counts), n_shifts,
        <const double*>cnp.PyArray_DATA(lattice) + skipped, <double*>cnp.PyArray_DATA(out),
    )
    return out
