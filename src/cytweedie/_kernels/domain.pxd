"""Which arguments are possible. NaN is not a fault here: it passes through."""

from libc.math cimport INFINITY, fabs

from cytweedie._kernels.interface cimport MAX_POWER


cdef enum Fault:
    NO_FAULT
    BAD_Y
    BAD_MU
    BAD_PHI
    BAD_P
    BAD_EXTRA
    BAD_WEIGHT
    BAD_FREQUENCY


cdef inline bint has_atom(double p) noexcept nogil:
    return (p >= 1) & (p < 2)


cdef inline bint is_bad_mean(double mu, double p) noexcept nogil:
    if fabs(mu) == INFINITY:
        return True
    return p == p and p != 0 and (mu < 0 or (mu == 0 and not has_atom(p)))


cdef inline Fault deviance_fault(double y, double mu, double p) noexcept nogil:
    if 0 < p < 1 or fabs(p) == INFINITY:
        return BAD_P
    if is_bad_mean(mu, p):
        return BAD_MU
    if fabs(y) == INFINITY or (y < 0 and p >= 1) or (y == 0 and p >= 2):
        return BAD_Y
    return NO_FAULT


cdef inline Fault distribution_fault(double mu, double phi, double p) noexcept nogil:
    if (p < 1 and p != 0) or p > <double>MAX_POWER:
        return BAD_P
    if is_bad_mean(mu, p):
        return BAD_MU
    if phi <= 0 or phi == INFINITY:
        return BAD_PHI
    return NO_FAULT


cdef inline bint is_undefined(double y, double mu, double phi, double p) noexcept nogil:
    return (
        y != y or mu != mu or phi != phi or p != p or distribution_fault(mu, phi, p) != NO_FAULT
    )
