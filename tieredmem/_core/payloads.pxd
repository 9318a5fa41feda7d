cimport cython

from .entry cimport Entry, Extra

cdef Py_ssize_t VERSION, EXPIRES, STALE, TAGS, MAKER, ENTRY_BYTES


@cython.locals(size=cython.longlong)
cpdef long long load(codec, Entry entry, data, value, bint decoded) except -1

cpdef take_fields(Entry entry, record)

@cython.locals(extra=Extra)
cpdef tuple fields(Entry entry, data)

@cython.locals(size=cython.longlong)
cpdef long long encoded_size(key, data, tuple tags, bint has_extra) except -1
