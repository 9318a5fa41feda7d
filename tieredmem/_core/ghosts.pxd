cimport cython


@cython.final
cdef class Ghosts:
    cdef object _slots

    cpdef remember(self, long long key_hash, long long uses)

    @cython.locals(slot=cython.longlong)
    cpdef long long uses_of(self, long long key_hash) except -1
