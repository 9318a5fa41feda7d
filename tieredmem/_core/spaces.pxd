cimport cython

from .entry cimport Space


@cython.final
cdef class Spaces:
    cdef public dict by_path, by_digest
    cdef public object interest

    cpdef enlist(self, Space space, key, tuple tags)

    cpdef untag(self, Space space, key, tuple tags)

    cpdef unlist(self, Space space, key, tuple tags)
