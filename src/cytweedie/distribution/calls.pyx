"""The way from a public function to its kernel. It is compiled, for the sake of small calls."""

cimport numpy as cnp
from cpython.float cimport PyFloat_Check

from cytweedie._kernels import broadcast
from cytweedie.data import pairing

cnp.import_array()

cdef object apply_in_memory = broadcast.apply
cdef object add_up_in_memory = broadcast.add_up

cdef enum Kind:
    SCALAR
    SERIES  # of pandas
    UNLABELLED  # a vector
    OTHER

cdef dict KINDS = {}  # by type, since asking a value each time would double a small call's cost


cdef int kind_of(value) except -1:
    kind = KINDS.get(type(value))
    if kind is None:
        if pairing.is_pandas(value):
            kind = SERIES if value.ndim == 1 else OTHER
        elif cnp.PyArray_IsAnyScalar(value):
            kind = SCALAR
        else:
            is_column = type(value).__module__.startswith(("polars", "pyarrow", "pandas"))
            kind = UNLABELLED if is_column and not hasattr(type(value), "columns") else OTHER
        KINDS[type(value)] = kind
    return kind


cdef bint needs_no_pairing(tuple arguments, bint is_sum) except -1:
    """Whether it is clear at a glance that `pairing.paired` has nothing to do."""
    cdef int kind
    cdef bint has_vector = False
    index = matrix = None
    for value in arguments:
        if value is None or PyFloat_Check(value) or type(value) is int:
            continue
        if cnp.PyArray_Check(value):
            if is_sum and cnp.PyArray_NDIM(value) > 1:
                if matrix is not None and not cnp.PyArray_SAMESHAPE(value, matrix):
                    return False
                matrix = value
            else:
                has_vector = True
        elif type(value) is list or type(value) is tuple:
            if is_sum and len(value) and not cnp.PyArray_IsAnyScalar(value[0]):
                return False
            has_vector = True
        else:
            kind = kind_of(value)
            if kind == OTHER:
                return False
            has_vector |= kind != SCALAR
            if kind == SERIES:
                previous, index = index, value.index
                if not (previous is None or index is previous or index.equals(previous)):
                    return False
    return matrix is None or not has_vector


def pair(*arguments):
    """An element-wise kernel's arguments as they should broadcast, and whether any is on Dask."""
    if needs_no_pairing(arguments, False):
        return arguments, False
    values = pairing.paired(arguments, False)
    return values, any(map(pairing.is_dask, values))


def apply(operation, method, out, *arguments):
    """Element-wise results for (y, mu, phi, p), and a fifth argument where there is one."""
    if not needs_no_pairing(arguments, False):
        arguments = pairing.paired(arguments, False)
        if any(map(pairing.is_dask, arguments)):
            from cytweedie.data import lazy
            return lazy.apply(operation, method, out, arguments)
    return apply_in_memory(operation, method, out, arguments)


def add_up(operation, method, *arguments):
    """The sum over (y, mu, phi, p, step, weights, frequencies): a number, or one per output."""
    if not needs_no_pairing(arguments, True):
        arguments = pairing.paired(arguments, True)
        if any(map(pairing.is_dask, arguments)):
            from cytweedie.data import lazy
            return lazy.add_up(operation, method, arguments)
    return add_up_in_memory(operation, method, arguments)
