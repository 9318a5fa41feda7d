cimport cython


@cython.final
cdef class Extra:
    cdef public tuple aliases, tags
    cdef public double lifetime
    cdef public object maker, ref, stale


@cython.final
cdef class Space:
    cdef public dict children, entries, tagged, warm
    cdef public bytes digest, path
    cdef public long long cost, in_l1, in_l2
    cdef public bint followed
    cdef public object name
    cdef public Space parent


@cython.final
cdef class Entry:
    cdef public object data, deadline, decode, expires, key, payload, version
    cdef public Extra extra
    cdef public Space space
    cdef public double importance, last
    cdef public long long size, uses
    cdef public int place
    cdef public bint sampled
