cimport cython

from . cimport payloads
from .admission cimport Admission
from .entry cimport Entry, Extra, Space
from .l1 cimport L1
from .l2 cimport L2
from .spaces cimport Spaces
from .tuning cimport Tuner

cdef Py_ssize_t CAME, DATA, EXPIRES, IMPORTANCE, MAKER, REF, SIZE, STALE, TAGS, VERSION
cdef int FETCHED, HIT, WRITTEN, NOWHERE, WINDOW, _ADMISSION_WORK, _TUNE_EVERY
cdef long long SAMPLE_MASK
cdef double _ORDINARY, _SAME_WORTH


@cython.final
cdef class Tiers:
    cdef public object clock, curve
    cdef public bint open
    cdef public list reads, purges
    cdef public long long l2_hits
    cdef public double tick
    cdef public Spaces spaces
    cdef public L1 l1
    cdef public L2 l2
    cdef object _codec, _budgets
    cdef Tuner _tuner
    cdef Admission _admission
    cdef long long _hits, _threshold, _curve_threshold, _until_tuning

    cpdef hit(self, Entry entry, bint checked=*)

    @cython.locals(entry=Entry, hits=list, found=dict)
    cpdef hit_all(self, dict entries, list keys)

    @cython.locals(space=Space, held=tuple)
    cpdef hit_l2(self, path, key)

    @cython.locals(entry=Entry, entries=list, tick=double, count=Py_ssize_t, spare=long, enough=long, l1=L1)
    cpdef count_reads(self, bint templates=*)

    @cython.locals(space=Space, entry=Entry)
    cpdef Entry find(self, path, key)

    @cython.locals(space=Space)
    cpdef tuple find_in_l2(self, path, key)

    cdef tuple _held(self, Space space, key)

    @cython.locals(entry=Entry, held=tuple)
    cpdef record(self, path, key, bint with_data=*)

    @cython.locals(space=Space, entry=Entry, held=tuple, size=cython.longlong, outcome=int, is_asked_for=bint)
    cpdef put(self, path, key, record, value=*, bint decoded=*)

    @cython.locals(l1=L1)
    cdef bint _starts_in_l2(self, Space space, long long size, double importance, value, bint is_asked_for) except -1

    cdef bint _admits(self) except -1

    cdef bint _is_back_soon(self, Space space, key) except -1

    @cython.locals(entry=Entry)
    cdef _add(self, Space space, key, record, data, value, int outcome, long long uses=*)

    cdef _replace(self, Entry entry, record, value, int outcome)

    @cython.locals(size=cython.longlong, key_hash=cython.longlong)
    cdef long long _load(self, Entry entry, data, value, double importance, int outcome) except -1

    cdef _sample(self, Entry entry, long long key_hash, long long size, double importance, int outcome)

    @cython.locals(key_hash=cython.longlong)
    cdef _count_for_curve(self, Space space, key, long long size, int outcome)

    @cython.locals(new=Entry)
    cdef _update(self, Entry entry, long long size, double importance)

    cdef bint _fits(self, Space space, long long size) except -1

    @cython.locals(l1=L1, space=Space)
    cdef _admit(self, Entry entry)

    cdef _count_work(self, int work)

    cpdef _evicted(self, Entry entry)

    cdef _uncharge(self, Space space)

    @cython.locals(space=Space, extra=Extra, size=cython.longlong)
    cdef _demote(self, Entry entry)

    cdef _leave_l1(self, Entry entry)


cdef _empty(Entry entry)

cdef long long _hash(Entry entry) except? -1
