cimport cython

cdef long _REVIEW_EVERY, _HITS_THAT_PAY, _ONE_IN


@cython.final
cdef class Admission:
    cdef public bint pays
    cdef long long _missed, _hits_to_reach

    cpdef bint admits(self, long long hits, bint is_full) except -1

    cpdef would_have_hit(self)
