# Values recorded to a step.


cdef void recorded_block(Workspace* w, const Block* b, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(b.n):
        out[i] = NAN
