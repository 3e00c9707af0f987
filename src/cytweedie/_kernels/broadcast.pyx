"""Run a kernel over broadcast arguments, for an array of results or for their weighted sum."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from libc.math cimport INFINITY, isfinite
from libc.string cimport memcpy

from cytweedie._kernels.dispatch cimport active
from cytweedie._kernels.domain cimport *
from cytweedie._kernels.interface cimport *
from cytweedie._kernels.iterator cimport *
from cytweedie._kernels.job cimport Job, Task

import numpy as np

cnp.import_array()

cdef enum:
    Y
    MU
    PHI
    P
    EXTRA
    WEIGHT
    FREQUENCY
    OPERANDS
    MAX_TASKS = 4096
    BUFFER_ROWS = 8 * BLOCK

cdef object FLOAT64 = np.dtype(np.float64)
cdef tuple NAMES = ("y", "mu", "phi", "p", "resolution", "weights", "frequencies")
METHODS = {"exact": EXACT, "series": SERIES, "saddlepoint": SADDLEPOINT}


cdef cnp.ndarray real_array(value, str name):
    """Without a copy wherever numpy's iterator can convert the numbers as it goes."""
    if not cnp.PyArray_CheckExact(value):
        if cnp.PyArray_Check(value) and np.ma.isMaskedArray(value):
            value = value.astype(np.float64).filled(np.nan)
        # Asking a column directly spares numpy's slow search through its attributes.
        value = np.asarray(value.__array__() if hasattr(type(value), "__array__") else value)
    cdef cnp.ndarray array = value
    if cnp.PyArray_ISNUMBER(array) and not cnp.PyArray_ISCOMPLEX(array):
        return array
    if array.dtype.kind == "O" and not any(isinstance(item, (str, bytes)) for item in array.flat):
        return array.astype(np.float64)
    raise TypeError(f"{name} must hold real numbers, not {array.dtype}")


cdef inline bint takes_probability(Operation operation) noexcept nogil:
    return operation in (PPF, ISF, TAIL_MEAN)


cdef str argument_name(Operation operation, int operand):
    """As the public function spells it."""
    if operand == Y and takes_probability(operation):
        return "q"
    if operand == Y and operation in (LIMITED_MEAN, STOP_LOSS):
        return "limit" if operation == LIMITED_MEAN else "retention"
    return NAMES[operand]


cdef inline double row_cost(Operation operation, Method method, bint same_p) noexcept:
    """Roughly, in nanoseconds; it only sizes tasks."""
    if operation == DEVIANCE:
        return 2
    if operation == DRAW:
        return 30
    if is_recorded(operation):
        return 150 if output_count(operation) == 1 else 20000
    if operation > SADDLEPOINT_ERROR:
        return 2000 if operation in (PPF, ISF) else 400  # a surface needs whole blocks
    if method == SERIES:
        return 60
    return (15 if output_count(operation) > 1 else 5) * (1 if same_p else 2)


cdef Fault find_fault(const Block* b, const double* row, bint is_sum) noexcept nogil:
    cdef int k
    for k in range(EXTRA if is_sum else 0):
        if row[k] != row[k]:
            return <Fault>(k + 1)
    if b.operation == DEVIANCE:
        return deviance_fault(row[Y], row[MU], row[P])
    cdef Fault fault = distribution_fault(row[MU], row[PHI], row[P])
    if fault != NO_FAULT:
        return fault
    if output_count(b.operation) > 1 and row[P] <= 1:
        return BAD_P
    if takes_probability(b.operation) and (row[Y] < 0 or row[Y] > 1):
        return BAD_Y
    if (b.operation == LOG_ROUNDED or is_recorded(b.operation)) and not 0 < row[EXTRA] < INFINITY:
        return BAD_EXTRA
    return NO_FAULT


cdef struct Worker:
    # One thread's view of a call.
    void* scratch
    const double* operand[OPERANDS]
    double buffer[OPERANDS][BLOCK]
    double result[DERIVATIVES * BLOCK]
    double total[DERIVATIVES]
    double lost[DERIVATIVES]  # what rounding has dropped from the totals
    Fault fault
    Py_ssize_t fault_row
    double fault_p


cdef class Call(Job):
    cdef const Kernels* kernels
    cdef Block block
    cdef list arrays  # None for a Python number
    cdef double[OPERANDS] scalar
    cdef int[OPERANDS] slot  # in the iterator, or -1 for a single value
    cdef const char* direct[OPERANDS]  # where no iterator is needed
    cdef int[OPERANDS] item_size
    cdef int ndim
    cdef cnp.npy_intp[64] shape
    cdef Iterator* iterator
    cdef bint is_sum
    cdef bint is_weighted
    cdef bint ignores_faults
    cdef bint is_single  # the results' storage
    cdef int n_outputs
    cdef double* out[3]
    cdef tuple faults
    cdef void* shared

    def __dealloc__(self):
        if self.shared != NULL:
            self.kernels.release_shared(self.shared)
        if self.iterator != NULL:
            free_iterator(self.iterator)

    cdef int prepare(self, int code, method, tuple arguments) except -1:
        cdef Operation operation = operation_in(code)
        cdef cnp.ndarray array
        cdef int k, varying = 0
        cdef bint plain = True
        cdef Py_ssize_t n = 1
        if method not in METHODS:
            raise ValueError(f"method must be one of {list(METHODS)}, not {method!r}")
        self.kernels = active()
        self.block.shared = &self.shared
        self.block.operation = operation
        self.block.method = METHODS[method]
        self.ignores_faults = code & NAN_FOR_FAULTS
        self.is_single = code & SINGLE_PRECISION
        self.n_outputs = output_count(operation)
        self.arrays = [None] * OPERANDS
        for k in range(OPERANDS):
            self.slot[k] = -1
            self.scalar[k] = 1
            value = arguments[k] if k < len(arguments) else None
            if PyFloat_Check(value):
                self.scalar[k] = PyFloat_AS_DOUBLE(value)
            elif type(value) is int:
                self.scalar[k] = value
            elif value is not None or k < EXTRA:
                self.arrays[k] = array = real_array(value, argument_name(operation, k))
                self.broadcast_with(array)
        for k in range(self.ndim):
            n *= self.shape[k]
        for k in range(OPERANDS):
            if self.arrays[k] is None:
                continue
            array = <cnp.ndarray>self.arrays[k]
            if cnp.PyArray_SIZE(array) == 1:
                self.scalar[k] = cnp.PyArray_GETITEM(array, cnp.PyArray_DATA(array))
                continue
            self.slot[k] = varying
            varying += 1
            self.direct[k] = <const char*>cnp.PyArray_DATA(array)
            self.item_size[k] = cnp.PyArray_ITEMSIZE(array)
            plain &= is_plain(array) or is_plain(array, cnp.NPY_FLOAT)
            plain &= cnp.PyArray_SIZE(array) == n
        if n and not plain:
            self.open_iterator()
        self.block.total_rows = n
        self.split(n, row_cost(operation, self.block.method, self.slot[P] < 0), MAX_TASKS)
        return 0

    cdef int broadcast_with(self, cnp.ndarray array) except -1:
        cdef int k, ndim = cnp.PyArray_NDIM(array)
        cdef bint same = ndim == self.ndim or self.ndim == 0
        for k in range(self.ndim if same else 0):
            same &= self.shape[k] == cnp.PyArray_DIM(array, k)
        if same:
            self.ndim = ndim
            for k in range(ndim):
                self.shape[k] = cnp.PyArray_DIM(array, k)
        elif ndim:
            shapes = {
                argument_name(self.block.operation, k): a.shape
                for k, a in enumerate(self.arrays) if a is not None
            }
            try:
                shape = np.broadcast_shapes(*shapes.values())
            except ValueError:
                raise ValueError(f"these shapes do not broadcast together: {shapes}") from None
            self.ndim = len(shape)
            for k in range(self.ndim):
                self.shape[k] = shape[k]
        return 0

    cdef tuple shape_tuple(self):
        return tuple([self.shape[k] for k in range(self.ndim)])

    cdef int open_iterator(self) except -1:
        cdef cnp.PyArrayObject* arrays[OPERANDS]
        cdef cnp.npy_uint32[OPERANDS] flags
        cdef Descriptor* dtypes[OPERANDS]
        cdef int k, count = 0
        for k in range(OPERANDS):
            if self.slot[k] >= 0:
                arrays[count] = <cnp.PyArrayObject*>self.arrays[k]
                flags[count] = READ_FLAGS
                dtypes[count] = <Descriptor*>FLOAT64
                self.item_size[k] = sizeof(double)
                count += 1
        self.iterator = new_iterator(
            count, arrays, ITERATOR_FLAGS | DELAY_BUFFERS, cnp.NPY_CORDER,
            cnp.NPY_SAME_KIND_CASTING, flags, dtypes, -1, NULL, NULL, BUFFER_ROWS,
        )
        return 0

    cpdef work(self, bint is_caller):
        cdef Worker worker
        cdef Py_ssize_t number, claimed = 0
        cdef Task task
        cdef Iterator* iterator = NULL
        cdef Advance advance = NULL
        cdef int k, i
        worker.scratch = NULL
        worker.fault = NO_FAULT
        for k in range(OPERANDS if self.is_weighted else WEIGHT):
            worker.operand[k] = worker.buffer[k]
            for i in range(min(self.n_rows, BLOCK) if self.slot[k] < 0 else 0):
                worker.buffer[k][i] = self.scalar[k]
        try:
            if self.iterator != NULL:
                iterator = copy_iterator(self.iterator)
                set_range(iterator, 0, 0, NULL)  # allocates its buffers, which needs the GIL
                advance = get_advance(iterator, NULL)
            if self.n_rows <= WIDEST:  # over sooner than the GIL could be handed back
                for number in range(self.n_tasks):
                    self.run_task(&worker, self.task(number), iterator, advance)
            else:
                with nogil:
                    while worker.fault == NO_FAULT and self.claim(is_caller, &claimed, &task):
                        self.run_task(&worker, task, iterator, advance)
            if worker.scratch == NULL and claimed > 1 and self.block.operation != DEVIANCE:
                raise MemoryError()
        finally:
            self.kernels.release(worker.scratch)
            if iterator != NULL:
                free_iterator(iterator)
        if worker.fault != NO_FAULT:
            self.stop()
            self.faults = (*(self.faults or ()), (worker.fault_row, worker.fault, worker.fault_p))

    cdef void run_task(
        self, Worker* worker, Task task, Iterator* iterator, Advance advance
    ) noexcept nogil:
        cdef Py_ssize_t row = task.start, stop = task.stop
        cdef const char* data[OPERANDS]
        cdef Py_ssize_t[OPERANDS] stride
        cdef char* message
        cdef int k
        for k in range(self.n_outputs):
            worker.total[k] = worker.lost[k] = 0
        if iterator == NULL:
            for k in range(OPERANDS):
                if self.slot[k] >= 0:
                    data[k] = self.direct[k] + row * self.item_size[k]
                    stride[k] = self.item_size[k]
            self.run_stretch(worker, row, stop - row, data, stride)
        else:
            set_range(iterator, row, stop, &message)
            while True:
                for k in range(OPERANDS):
                    if self.slot[k] >= 0:
                        data[k] = get_pointers(iterator)[self.slot[k]]
                        stride[k] = get_strides(iterator)[self.slot[k]]
                self.run_stretch(worker, row, get_size(iterator)[0], data, stride)
                row += get_size(iterator)[0]
                if not advance(iterator):
                    break
        for k in range(self.n_outputs if self.is_sum else 0):
            self.out[0][k * self.n_tasks + task.number] = worker.total[k] + worker.lost[k]

    cdef void run_stretch(
        self, Worker* worker, Py_ssize_t row, Py_ssize_t count, const char** data,
        const Py_ssize_t* stride,
    ) noexcept nogil:
        cdef Py_ssize_t i, n, done = 0
        cdef int k
        while done < count and worker.fault == NO_FAULT:
            n = min(count - done, BLOCK)
            for k in range(OPERANDS):
                if self.slot[k] < 0:
                    continue
                if stride[k] == sizeof(double):
                    worker.operand[k] = <const double*>data[k] + done
                    continue
                worker.operand[k] = worker.buffer[k]
                if self.item_size[k] == sizeof(float):
                    self.kernels.widen(n, <const float*>data[k] + done, worker.buffer[k])
                    continue
                for i in range(n):
                    worker.buffer[k][i] = (<const double*>(data[k] + (done + i) * stride[k]))[0]
            self.run_block(worker, row + done, n)
            done += n

    cdef void run_block(self, Worker* worker, Py_ssize_t row, int n) noexcept nogil:
        cdef Block b = self.block
        cdef double[BLOCK] phi, counts
        b.n = n
        b.y, b.mu, b.p = worker.operand[Y], worker.operand[MU], worker.operand[P]
        b.phi, b.extra = worker.operand[PHI], worker.operand[EXTRA]
        b.same_y = self.slot[Y] < 0
        b.same_p = self.slot[P] < 0 or is_constant(n, b.p)
        b.same_phi = self.slot[PHI] < 0 and self.slot[WEIGHT] < 0
        if b.same_p and self.slot[P] >= 0:  # p may change with the next block
            b.total_rows = n
        cdef bint unusual = self.is_weighted and weigh(&b, worker.operand, phi, counts)
        cdef bint in_place = not self.is_sum and self.n_outputs == 1
        cdef double* result = self.out[0] + row if in_place else &worker.result[0]
        self.kernels.evaluate(&worker.scratch, &b, result)
        if not self.ignores_faults and (unusual or self.kernels.may_hold_nan(n, result)):
            self.inspect(worker, row, n, result)
        if worker.fault != NO_FAULT:
            return
        if self.is_sum:
            self.add_up(worker, n, &counts[0] if self.is_weighted else NULL)
        elif self.n_outputs == GRADIENT:
            self.write_gradient(row, n, result)
        elif not in_place:
            write_derivatives(
                n, result, self.out[0] + row, self.out[1] + 3 * row, self.out[2] + 9 * row
            )

    cdef void write_gradient(self, Py_ssize_t row, int n, const double* result) noexcept nogil:
        cdef Py_ssize_t start
        cdef double* out
        cdef int k
        for k in range(GRADIENT):
            out, start = self.out[k > 0], row + max(k - 1, 0) * self.n_rows
            if self.is_single:
                self.kernels.narrow(n, result + k * BLOCK, <float*>out + start)
            else:
                memcpy(out + start, result + k * BLOCK, n * sizeof(double))

    cdef void inspect(self, Worker* worker, Py_ssize_t row, int n, double* result) noexcept nogil:
        """Find the block's first fault, and clear the rows that a zero weight leaves out."""
        cdef double[OPERANDS] values
        cdef int i, k
        for i in range(n):
            for k in range(OPERANDS):
                values[k] = worker.operand[k][i] if k < WEIGHT or self.is_weighted else 1.
            if values[WEIGHT] == 0 or values[FREQUENCY] == 0:
                for k in range(self.n_outputs):
                    result[k * BLOCK + i] = 0
            elif not 0 < values[WEIGHT] < INFINITY:
                worker.fault = BAD_WEIGHT
            elif not 0 < values[FREQUENCY] < INFINITY:
                worker.fault = BAD_FREQUENCY
            elif result[i] != result[i]:
                worker.fault = find_fault(&self.block, values, self.is_sum)
                if self.is_sum and worker.fault == NO_FAULT:  # phi / weight is out of range
                    worker.fault = BAD_WEIGHT
            if worker.fault != NO_FAULT:
                worker.fault_row, worker.fault_p = row + i, values[P]
                return

    cdef void add_up(self, Worker* worker, int n, const double* counts) noexcept nogil:
        cdef double part, total
        cdef int k
        for k in range(self.n_outputs):
            part = self.kernels.weighted_sum(n, &worker.result[k * BLOCK], counts)
            total = worker.total[k] + part
            if isfinite(total):
                worker.lost[k] += (worker.total[k] - total) + part
            worker.total[k] = total

    cdef int finish(self) except -1:
        self.run()
        if self.faults is None:
            return 0
        from cytweedie._kernels.faults import refusal
        # Tasks are taken in order and finished, so the earliest fault is among those found.
        row, fault, p = min(self.faults)
        values = self.arrays[fault - 1]
        values = np.asarray(self.scalar[fault - 1]) if values is None else values
        name = argument_name(self.block.operation, fault - 1)
        raise refusal(self.block.operation, name, values, self.shape_tuple(), row, p)

    cdef cnp.ndarray allocate(self, int index, int extra_axes):
        cdef cnp.npy_intp[66] shape
        memcpy(shape, self.shape, self.ndim * sizeof(cnp.npy_intp))
        shape[self.ndim] = shape[self.ndim + 1] = 3
        cdef int kind = cnp.NPY_FLOAT if self.is_single else cnp.NPY_DOUBLE
        cdef cnp.ndarray array = cnp.PyArray_EMPTY(self.ndim + extra_axes, shape, kind, 0)
        self.out[index] = <double*>cnp.PyArray_DATA(array)
        return array

    cdef cnp.ndarray allocate_gradient(self):
        """Of shape (..., 3), with each derivative contiguous."""
        cdef cnp.npy_intp[65] shape, axes
        cdef int k
        shape[0], axes[self.ndim] = 3, 0
        for k in range(self.ndim):
            shape[k + 1], axes[k] = self.shape[k], k + 1
        cdef int kind = cnp.NPY_FLOAT if self.is_single else cnp.NPY_DOUBLE
        cdef cnp.ndarray array = cnp.PyArray_EMPTY(self.ndim + 1, shape, kind, 0)
        self.out[1] = <double*>cnp.PyArray_DATA(array)
        cdef cnp.PyArray_Dims order = cnp.PyArray_Dims(&axes[0], self.ndim + 1)
        return cnp.PyArray_Transpose(array, &order)

    cdef bint can_write_into(self, out) except -1:
        """Whether results can go straight to `out`, with no input overwritten before it is read."""
        if not isinstance(out, np.ndarray) or out.dtype.kind != "f":
            raise TypeError("out must be a numpy array of floats")
        if out.shape != self.shape_tuple():
            raise ValueError(f"out has shape {out.shape}, but the result has {self.shape_tuple()}")
        if not out.flags.writeable:
            raise ValueError("out is read-only")
        return is_plain(out) and not any([
            array is not None and np.may_share_memory(array, out) for array in self.arrays
        ])


cdef inline bint is_plain(cnp.ndarray array, int kind=cnp.NPY_DOUBLE) noexcept:
    return cnp.PyArray_TYPE(array) == kind and cnp.PyArray_ISCARRAY_RO(array)


cdef inline Operation operation_in(int code) noexcept:
    return <Operation>(code & ~(NAN_FOR_FAULTS | SINGLE_PRECISION))


cdef inline bint is_constant(int n, const double* values) noexcept nogil:
    cdef int i
    for i in range(n):
        if values[i] != values[0]:
            return False
    return True


cdef bint weigh(Block* b, const double** operand, double* phi, double* counts) noexcept nogil:
    """Apply weights and frequencies to a block. Returns whether any is not a positive number."""
    cdef const double* weight = operand[WEIGHT]
    cdef const double* frequency = operand[FREQUENCY]
    cdef const double* given = b.phi
    cdef double count, unusual = 0
    cdef int i
    for i in range(b.n):
        count = weight[i] * frequency[i]
        unusual = unusual if (count > 0) & (count < INFINITY) & (weight[i] > 0) else 1.
        count = count if b.operation == DEVIANCE else frequency[i]
        counts[i] = 0. if (weight[i] == 0) | (frequency[i] == 0) else count
    if b.operation != DEVIANCE:
        for i in range(b.n):
            phi[i] = given[i] / weight[i]
        b.phi = phi
    return unusual != 0


cdef void write_derivatives(
    int n, const double* result, double* value, double* gradient, double* hessian
) noexcept nogil:
    cdef int[9] source = [4, 5, 6, 5, 7, 8, 6, 8, 9]
    cdef int i, k
    memcpy(value, result, n * sizeof(double))
    for i in range(n):
        for k in range(3):
            gradient[3 * i + k] = result[(k + 1) * BLOCK + i]
        for k in range(9):
            hessian[9 * i + k] = result[source[k] * BLOCK + i]


def count_outputs(int code):
    return output_count(operation_in(code))


def apply(int code, method, out, tuple arguments):
    """Element-wise results for (y, mu, phi, p), and a fifth argument where there is one."""
    cdef Call call = Call.__new__(Call)
    call.prepare(code, method, arguments)
    cdef cnp.ndarray result
    if out is not None and call.can_write_into(out):
        call.out[0] = <double*>cnp.PyArray_DATA(out)
        call.finish()
        return out
    result = call.allocate(0, 0)
    if call.n_outputs == GRADIENT:
        gradient = call.allocate_gradient()
        call.finish()
        return result if call.ndim else result[()], gradient
    if call.n_outputs == DERIVATIVES:
        gradient, hessian = call.allocate(1, 1), call.allocate(2, 2)
        call.finish()
        return result if call.ndim else result[()], gradient, hessian
    call.finish()
    if out is not None:
        out[...] = result
        return out
    return result if call.ndim else result[()]


def add_up(Operation operation, method, tuple arguments):
    """The sum over (y, mu, phi, p, step, weights, frequencies): a number, or one per output."""
    cdef Call call = Call.__new__(Call)
    call.is_sum = True
    call.is_weighted = arguments[WEIGHT] is not None or arguments[FREQUENCY] is not None
    call.prepare(operation, method, arguments)
    cdef cnp.npy_intp[2] shape = [call.n_outputs, call.n_tasks]
    cdef cnp.ndarray parts = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    call.out[0] = <double*>cnp.PyArray_DATA(parts)
    call.finish()
    if call.n_outputs > 1:
        return parts.sum(axis=1)
    return call.out[0][0] if call.n_tasks == 1 else float(parts.sum())
