# Portable wrappers for the CPython API and the compiler intrinsics that the core uses.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #if defined(_MSC_VER) && !defined(__clang__)
      #include <intrin.h>
      static __inline int fsm_find_lowest_set_bit(unsigned __int64 x) {
          unsigned long i; _BitScanForward64(&i, x); return (int)i;
      }
      static __inline int fsm_find_highest_set_bit(unsigned __int64 x) {
          unsigned long i; _BitScanReverse64(&i, x); return (int)i;
      }
      #define fsm_prefetch(p) ((void)(p))
    #else
      #define fsm_find_lowest_set_bit(x) __builtin_ctzll(x)
      #define fsm_find_highest_set_bit(x) (63 - __builtin_clzll(x))
      #define fsm_prefetch(p) __builtin_prefetch(p)
    #endif

    /* Disable fused multiply-add contraction. setup.py passes the equivalent flag to other compilers. */
    #if defined(_MSC_VER) && defined(__clang__)
      #pragma STDC FP_CONTRACT OFF
    #elif defined(_MSC_VER)
      #pragma fp_contract(off)
    #endif

    #ifdef Py_GIL_DISABLED
      #define FSM_FREE_THREADED 1
    #else
      #define FSM_FREE_THREADED 0
    #endif
    #if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
      #define fsm_enable_deferred_refcount(o) ((void)PyUnstable_Object_EnableDeferredRefcount(o))
    #else
      #define fsm_enable_deferred_refcount(o) ((void)(o))
    #endif

    #if PY_VERSION_HEX < 0x030C0000
      #define fsm_is_compact_int(n) ((size_t)Py_SIZE(n) <= 1)
      #define fsm_get_compact_int_value(n) (Py_SIZE(n) * (Py_ssize_t)((PyLongObject *)(n))->ob_digit[0])
    #else
      #define fsm_is_compact_int(n) PyUnstable_Long_IsCompact((PyLongObject *)(n))
      #define fsm_get_compact_int_value(n) PyUnstable_Long_CompactValue((PyLongObject *)(n))
    #endif

    /* Unlike list.pop, this never shrinks the allocation, which avoids a reallocation on the next append. */
    static CYTHON_UNUSED PyObject *fsm_pop_list_item(PyObject *list, Py_ssize_t index) {
        PyObject *item = PyList_GET_ITEM(list, index);
        Py_ssize_t last = PyList_GET_SIZE(list) - 1;
        for (; index < last; index++) PyList_SET_ITEM(list, index, PyList_GET_ITEM(list, index + 1));
        Py_SET_SIZE((PyVarObject *)list, last);
        return item;
    }

    /* Unlike list.append, this takes the fast path even when most of the capacity is unused. */
    static CYTHON_INLINE int fsm_append_list_item(PyObject *list, PyObject *item) {
        Py_ssize_t size = PyList_GET_SIZE(list);
        if (FSM_FREE_THREADED || size >= ((PyListObject *)list)->allocated)
            return PyList_Append(list, item);
        PyList_SET_ITEM(list, size, Py_NewRef(item));
        Py_SET_SIZE((PyVarObject *)list, size + 1);
        return 0;
    }

    #define fsm_call_function(f, args, n) (((PyFunctionObject *)(f))->vectorcall(f, args, n, NULL))
    #define fsm_get_type_version(cls) (((PyTypeObject *)(cls))->tp_version_tag)
    #define fsm_get_class_dict(cls) (((PyTypeObject *)(cls))->tp_dict)
    #define fsm_set_public_name(cls, name) (((PyTypeObject *)(cls))->tp_name = (name))
    #define fsm_is_coroutine_or_generator(o) (PyAsyncGen_CheckExact(o) \\
        || (Py_TYPE(o)->tp_as_async != NULL && Py_TYPE(o)->tp_as_async->am_send != NULL))
    #define fsm_propagate_error(x) (x)
    #define fsm_set_am_send_slot(cls, function) \\
        (((PyTypeObject *)(cls))->tp_as_async->am_send = (sendfunc)(function))
    #define FSM_AWAIT_USES_AM_SEND (PY_VERSION_HEX < 0x030C0000 || PY_VERSION_HEX >= 0x030F0000)

    /* The probable address of an instance's attribute values. It is only prefetched, never dereferenced. */
    #if PY_VERSION_HEX < 0x030D0000
      #define fsm_guess_attributes_address(o) (Py_TYPE(o)->tp_flags & Py_TPFLAGS_MANAGED_DICT \\
          ? ((void **)(o))[PY_VERSION_HEX < 0x030C0000 ? -4 : -3] : (void *)(o))
    #else
      #define fsm_guess_attributes_address(o) ((void *)((char *)(o) + 64))
    #endif
    """
    int find_lowest_set_bit "fsm_find_lowest_set_bit" (uint64_t word) noexcept nogil
    int find_highest_set_bit "fsm_find_highest_set_bit" (uint64_t word) noexcept
    void prefetch "fsm_prefetch" (void* address) noexcept nogil
    bint unlikely(bint condition) noexcept nogil

    const bint FREE_THREADED "FSM_FREE_THREADED"
    # Enables deferred reference counting, so that the interpreter does not modify the count; C code still
    # does. Two worlds that run hooks of one state then scale 1.9x on two threads, against 1.3x without it.
    void enable_deferred_refcount "fsm_enable_deferred_refcount" (object obj) noexcept

    # Raises the pending exception if `result` is -1. Hot paths return -1 to avoid the cost of a `try` block.
    int propagate_error "fsm_propagate_error" (int result) except -1

    # Whether `await` calls an iterator's `am_send` slot, which returns a value without raising StopIteration.
    const bint AWAIT_USES_AM_SEND "FSM_AWAIT_USES_AM_SEND"
    void set_am_send_slot "fsm_set_am_send_slot" (object cls, void* function) noexcept
    void* guess_attributes_address "fsm_guess_attributes_address" (PyObject* obj) noexcept

    unsigned int get_type_version "fsm_get_type_version" (PyObject* cls) noexcept
    # Sets `tp_name`, so that reprs and pickles use the public import path of `cls`.
    void set_public_name "fsm_set_public_name" (object cls, const char* name) noexcept
    PyObject* get_class_dict "fsm_get_class_dict" (object cls) noexcept
    PyObject* lookup_class_attribute "_PyType_Lookup" (PyTypeObject* cls, object name) noexcept
    PyObject* call_function "fsm_call_function" (PyObject* function, PyObject** args, size_t count) noexcept
    bint is_python_function "PyFunction_Check" (PyObject* obj) noexcept
    # True for a coroutine, a generator or an async generator, including compiled ones.
    bint is_coroutine_or_generator "fsm_is_coroutine_or_generator" (PyObject* obj) noexcept
    bint is_compact_int "fsm_is_compact_int" (object integer) noexcept
    Py_ssize_t get_compact_int_value "fsm_get_compact_int_value" (object integer) noexcept
    PyObject* get_list_item "PyList_GET_ITEM" (PyObject* items, Py_ssize_t index) noexcept
    PyObject** get_list_items "PySequence_Fast_ITEMS" (PyObject* items) noexcept
    PyObject* pop_list_item "fsm_pop_list_item" (list items, Py_ssize_t index) noexcept
    int append_list_item "fsm_append_list_item" (list items, object item) except -1
    Py_ssize_t get_list_size "PyList_GET_SIZE" (PyObject* items) noexcept
    Py_ssize_t get_dict_size "PyDict_GET_SIZE" (PyObject* items) noexcept
    PyObject* Py_True
    int is_truthy "PyObject_IsTrue" (PyObject* obj) noexcept
    PyObject* PyObject_Vectorcall(PyObject* function, PyObject** args, size_t count, PyObject* names) noexcept
    int Py_EnterRecursiveCall(const char* location) noexcept
    void Py_LeaveRecursiveCall() noexcept
    void PyType_Modified(PyTypeObject* cls) noexcept
    bint PyType_HasFeature(PyTypeObject* cls, unsigned long feature) noexcept
    const unsigned long Py_TPFLAGS_HEAPTYPE
    const unsigned long Py_TPFLAGS_IMMUTABLETYPE
    const unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR
    const unsigned long Py_TPFLAGS_HAVE_GC

    void incref "Py_INCREF" (PyObject* obj) noexcept
    void decref "Py_DECREF" (PyObject* obj) noexcept
    Py_ssize_t get_refcount "Py_REFCNT" (PyObject* obj) noexcept
    void PyObject_CallFinalizer(PyObject* obj) noexcept
    void PyObject_GC_UnTrack(void* obj) noexcept
    void PyObject_GC_Track(void* obj) noexcept
    bint PyObject_GC_IsTracked(object obj) noexcept
    int raise_memory_error "(int)(size_t)PyErr_NoMemory" () except 0


cdef inline int count_set_bits(uint64_t bits) noexcept nogil:
    bits -= (bits >> 1) & 0x5555555555555555ULL
    bits = (bits & 0x3333333333333333ULL) + ((bits >> 2) & 0x3333333333333333ULL)
    return (((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL) >> 56
