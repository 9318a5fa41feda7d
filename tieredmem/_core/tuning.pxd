cimport cython

from .entry cimport Entry
from .l1 cimport L1


@cython.final
cdef class Shadow:
    cdef public L1 l1
    cdef public double hits
    cdef dict _entries

    @cython.locals(entry=Entry)
    cpdef use(self, key_hash, long long size, double importance, double tick)


@cython.final
cdef class Tuner:
    cdef L1 _l1
    cdef public object uses
    cdef public long long threshold
    cdef object _entries, _capacity, _tick
    cdef list _shadows
