"""numpy's buffered iterator, which converts and broadcasts a stretch of rows without the GIL."""

cimport numpy as cnp


cdef extern from "numpy/arrayobject.h":
    ctypedef struct Descriptor "PyArray_Descr":
        pass
    ctypedef struct Iterator "NpyIter":
        pass
    ctypedef int (*Advance "NpyIter_IterNextFunc*")(Iterator*) noexcept nogil
    Iterator* new_iterator "NpyIter_AdvancedNew"(
        int, cnp.PyArrayObject**, cnp.npy_uint32, cnp.NPY_ORDER, cnp.NPY_CASTING, cnp.npy_uint32*,
        Descriptor**, int, int**, cnp.npy_intp*, cnp.npy_intp,
    ) except NULL
    Iterator* copy_iterator "NpyIter_Copy"(Iterator*) except NULL
    int free_iterator "NpyIter_Deallocate"(Iterator*) except 0
    int set_range "NpyIter_ResetToIterIndexRange"(
        Iterator*, cnp.npy_intp, cnp.npy_intp, char**
    ) nogil
    Advance get_advance "NpyIter_GetIterNext"(Iterator*, char**) except NULL
    char** get_pointers "NpyIter_GetDataPtrArray"(Iterator*) nogil
    cnp.npy_intp* get_strides "NpyIter_GetInnerStrideArray"(Iterator*) nogil
    cnp.npy_intp* get_size "NpyIter_GetInnerLoopSizePtr"(Iterator*) nogil
    cnp.npy_uint32 ITERATOR_FLAGS "(NPY_ITER_EXTERNAL_LOOP | NPY_ITER_BUFFERED | NPY_ITER_RANGED)"
    cnp.npy_uint32 DELAY_BUFFERS "NPY_ITER_DELAY_BUFALLOC"
    cnp.npy_uint32 READ_FLAGS "(NPY_ITER_READONLY | NPY_ITER_NBO | NPY_ITER_ALIGNED)"
