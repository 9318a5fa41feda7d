cimport cython


@cython.locals(kind=object)
cdef long long _small_size(container, int depth, long long size) except -1
