from cytweedie._kernels.interface cimport Kernels


cdef const Kernels* active() noexcept nogil
