from cpython.pythread cimport PyThread_type_lock


cdef class Job:
    cdef Py_ssize_t n_rows
    cdef Py_ssize_t task_rows
    cdef Py_ssize_t n_tasks
    cdef Py_ssize_t next_task
    cdef Py_ssize_t tasks_per_check
    cdef PyThread_type_lock lock

    cdef int split(self, Py_ssize_t n_rows, double row_cost, Py_ssize_t most_tasks) except -1
    cdef int run(self) except -1
    cdef Py_ssize_t claim(self, bint is_caller, Py_ssize_t* claimed) except -2 nogil
    cdef void halt(self) noexcept nogil
    cpdef work(self, bint is_caller)
