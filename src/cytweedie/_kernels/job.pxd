from cpython.pythread cimport PyThread_type_lock


cdef struct Task:
    Py_ssize_t number
    Py_ssize_t start
    Py_ssize_t stop


cdef class Job:
    cdef Py_ssize_t n_rows
    cdef Py_ssize_t task_rows
    cdef Py_ssize_t n_tasks
    cdef Py_ssize_t next_task
    cdef Py_ssize_t tasks_per_check
    cdef PyThread_type_lock lock

    cdef int split(self, Py_ssize_t n_rows, double row_cost, Py_ssize_t most_tasks) except -1
    cdef int run(self) except -1
    cdef int run_tasks(self) except -1
    cdef Task task(self, Py_ssize_t number) noexcept nogil
    cdef bint claim(self, bint is_caller, Py_ssize_t* claimed, Task* task) except -1 nogil
    cpdef work(self, bint is_caller)
