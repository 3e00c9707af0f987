# Written by generate_remainders.py. Both polynomials err by about 1e-16.

# (exp(r) - 1 - r) / r^2 in powers of r, for |r| <= log(2) / 2.
cdef const double EXP_0 = 0.5000000000000001
cdef const double EXP_1 = 0.1666666666666667
cdef const double EXP_2 = 0.04166666666662413
cdef const double EXP_3 = 0.008333333333326136
cdef const double EXP_4 = 0.001388888891721154
cdef const double EXP_5 = 0.00019841269874817515
cdef const double EXP_6 = 2.4801521299750923e-05
cdef const double EXP_7 = 2.75572554044176e-06
cdef const double EXP_8 = 2.7620086491464514e-07
cdef const double EXP_9 = 2.5105215165649368e-08

# (atanh(s) - s) / s^3 in powers of s^2, for |s| <= 3 - sqrt(8).
cdef const double ATANH_0 = 0.3333333333333335
cdef const double ATANH_1 = 0.19999999999949475
cdef const double ATANH_2 = 0.14285714313099557
cdef const double ATANH_3 = 0.11111105550939514
cdef const double ATANH_4 = 0.090914456571345
cdef const double ATANH_5 = 0.07665827264432241
cdef const double ATANH_6 = 0.07308610050851845
