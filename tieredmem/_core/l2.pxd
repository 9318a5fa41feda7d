cimport cython

from .entry cimport Space
from .spaces cimport Spaces


@cython.final
cdef class L2:
    cdef public long long max_bytes, max_entries, bytes, count, evictions
    cdef Spaces _spaces
    cdef readonly object _order, _dead
    cdef readonly dict _weak

    cpdef bint fits(self, Space space, long long size) except -1

    cpdef add(self, Space space, key, record, long long size, tick, ref)

    cpdef double use(self, Space space, key, tick) except? -1

    @cython.locals(held=tuple)
    cpdef take(self, Space space, key)

    @cython.locals(space=Space, held=tuple)
    cdef _evict(self)

    cdef _uncharge(self, Space space, long long size)

    cdef _let_go(self, Space space, key, tuple held)
