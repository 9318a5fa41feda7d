cimport cython

from .entry cimport Entry


@cython.final
cdef class BucketQueue:
    cdef public double width
    cdef dict _buckets
    cdef list _floors
    cdef Py_ssize_t _taken

    @cython.locals(floor=double, bucket=list)
    cpdef push(self, Entry entry, double priority)

    cpdef Entry first(self)

    cpdef double ceiling(self) except? -1

    @cython.locals(bucket=list)
    cpdef pop(self)
