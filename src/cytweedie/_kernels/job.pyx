"""Rows split into tasks that threads take in order.

The split depends on the rows alone, and each task's result has its own place, so the number of
threads never changes a bit of the answer.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_release_lock,
)

from cytweedie._kernels.interface cimport BLOCK

from cytweedie._kernels.threads import share


cdef extern from "<fenv.h>":
    """
    #if defined(__SSE2__) || defined(_M_X64)
    #include <xmmintrin.h>
    /* Its flush-to-zero and denormals-are-zero bits. Making a subnormal would be slower. */
    #define cytweedie_flushes() ((_mm_getcsr() & 0x8040) != 0)
    #else
    static int cytweedie_flushes(void) {
        volatile double least_normal = 2.2250738585072014e-308;
        return least_normal / 2 == 0;
    }
    #endif
    """
    ctypedef struct fenv_t:
        pass
    const fenv_t* FE_DFL_ENV
    int fegetenv(fenv_t* environment)
    int fesetenv(const fenv_t* environment)
    bint flushes_subnormals "cytweedie_flushes"()


# In nanoseconds of estimated work.
cdef const double TASK_COST = 4e4
cdef const double CHECK_COST = 2e7  # between looks for Ctrl-C, each of which takes the GIL
# Waking a thread costs about as much as one task.
cdef const Py_ssize_t TASKS_PER_THREAD = 3


cdef class Job:
    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    cdef int split(self, Py_ssize_t n_rows, double row_cost, Py_ssize_t most_tasks) except -1:
        cdef Py_ssize_t rows = max(<Py_ssize_t>(TASK_COST / row_cost), n_rows // most_tasks) + 1
        self.n_rows = n_rows
        self.task_rows = (rows + BLOCK - 1) // BLOCK * BLOCK if rows > BLOCK // 4 else rows
        self.n_tasks = (n_rows + self.task_rows - 1) // self.task_rows
        self.tasks_per_check = <Py_ssize_t>(CHECK_COST / (row_cost * self.task_rows)) + 1
        return 0

    cdef int run(self) except -1:
        """With IEEE arithmetic, though XLA, for one, calls back with subnormals flushed to zero.

        That mode would outlast the call in the pool's new threads and in the atlas's new cells.
        """
        cdef fenv_t callers
        if not flushes_subnormals():
            return self.run_tasks()
        fegetenv(&callers)
        fesetenv(FE_DFL_ENV)
        try:
            return self.run_tasks()
        finally:
            fesetenv(&callers)

    cdef int run_tasks(self) except -1:
        if self.n_tasks < 2 * TASKS_PER_THREAD:
            self.work(True)
            return 0
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError()
        share(self.work, self.stop, self.n_tasks // TASKS_PER_THREAD)
        return 0

    cdef Task task(self, Py_ssize_t number) noexcept nogil:
        cdef Py_ssize_t start = number * self.task_rows
        return Task(number, start, min(start + self.task_rows, self.n_rows))

    cdef bint claim(self, bint is_caller, Py_ssize_t* claimed, Task* task) except -1 nogil:
        """Take the next task, if there is one. `claimed` counts this thread's attempts."""
        claimed[0] += 1
        if is_caller and claimed[0] % self.tasks_per_check == 0:
            with gil:
                PyErr_CheckSignals()
        if self.lock != NULL:
            PyThread_acquire_lock(self.lock, WAIT_LOCK)
        task[0] = self.task(self.next_task)
        self.next_task += 1
        if self.lock != NULL:
            PyThread_release_lock(self.lock)
        return task.number < self.n_tasks

    def stop(self):
        """Let the tasks under way finish, and start no more."""
        if self.lock != NULL:
            PyThread_acquire_lock(self.lock, WAIT_LOCK)
        self.next_task = self.n_tasks
        if self.lock != NULL:
            PyThread_release_lock(self.lock)

    cpdef work(self, bint is_caller):
        raise NotImplementedError
