cimport cython

from .entry cimport Entry
from .ghosts cimport Ghosts
from .queue cimport BucketQueue

cdef int MAIN, NOWHERE, WINDOW, _CORRECTIONS, _MOVES
cdef double _TYPICAL
cdef tuple USE_TERMS


@cython.final
cdef class L1:
    cdef public long long max_bytes, max_entries, bytes, count, evictions
    cdef public double share
    cdef public Ghosts ghosts
    cdef readonly BucketQueue _window, _main
    cdef readonly long long _window_bytes, _window_count, _vacancies
    cdef object _evicted
    cdef double _tau
    cdef long long _until_review

    cpdef admit(self, Entry entry)

    @cython.locals(growth=cython.longlong)
    cpdef resize(self, Entry entry, long long size)

    cpdef remove(self, Entry entry)

    @cython.locals(moves=int, full=bint, overflow=bint, in_window=cython.longlong, candidate=Entry, victim=Entry)
    cdef _settle(self)

    @cython.locals(uses=cython.longlong, term=double)
    cdef double _score(self, Entry entry, int uncounted) except? -1

    @cython.locals(corrections=int, entry=Entry, priority=double)
    cdef Entry _front(self, BucketQueue queue)

    cdef _evict(self, BucketQueue queue, Entry entry)

    cdef _uncharge(self, Entry entry)
