"""The way from a public function to its kernel. It is compiled, for the sake of small calls."""

cimport numpy as cnp
from cpython.float cimport PyFloat_Check

from cytweedie._kernels import broadcast

cnp.import_array()

cdef object apply_in_memory = broadcast.apply
cdef object add_up_in_memory = broadcast.add_up


cpdef bint has_lazy(tuple arguments) except -1:
    for value in arguments:
        if not (value is None or cnp.PyArray_CheckExact(value) or PyFloat_Check(value)):
            if hasattr(type(value), "__dask_graph__"):
                return True
    return False


def apply(operation, method, out, *arguments):
    """Element-wise results for (y, mu, phi, p), and a fifth argument where there is one."""
    if has_lazy(arguments):
        from cytweedie.data import lazy
        return lazy.apply(operation, method, out, arguments)
    return apply_in_memory(operation, method, out, arguments)


def add_up(operation, method, *arguments):
    """The sum over (y, mu, phi, p, step, weights, frequencies): a number, or one per output."""
    if has_lazy(arguments):
        from cytweedie.data import lazy
        return lazy.add_up(operation, method, arguments)
    return add_up_in_memory(operation, method, arguments)
