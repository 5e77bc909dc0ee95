# Overflow checks for the current thread's C stack.
#
# Before 3.14, CPython limits the call count, which is only correct for the stack size that it was tuned for.
# These checks compare addresses, so they hold for any thread and compiler. Stacks are assumed to grow down.

cdef extern from *:
    """
    #ifdef _MSC_VER
      #include <intrin.h>
      #define FSM_THREAD_LOCAL __declspec(thread)
      #define FSM_NOT_INLINE __declspec(noinline)
      #define fsm_get_frame_address() ((uintptr_t)_AddressOfReturnAddress())
    #else
      #define FSM_THREAD_LOCAL __thread
      #define FSM_NOT_INLINE __attribute__((noinline))
      #define fsm_get_frame_address() ((uintptr_t)__builtin_frame_address(0))
    #endif

    typedef struct { uintptr_t end, size; } fsm_stack_bounds;

    #if defined(_WIN32)
      /* Declared here because the macros of windows.h would rename struct fields. */
      __declspec(dllimport) void __stdcall GetCurrentThreadStackLimits(uintptr_t *low, uintptr_t *high);
      static fsm_stack_bounds fsm_find_stack(void) {
          uintptr_t low, high;
          GetCurrentThreadStackLimits(&low, &high);
          return (fsm_stack_bounds){low, high - low};
      }
    #elif defined(__APPLE__)
      #include <pthread.h>
      static fsm_stack_bounds fsm_find_stack(void) {
          size_t size = pthread_get_stacksize_np(pthread_self());
          return (fsm_stack_bounds){(uintptr_t)pthread_get_stackaddr_np(pthread_self()) - size, size};
      }
    #elif defined(__linux__)
      #include <pthread.h>
      #include <sys/resource.h>
      #include <sys/syscall.h>
      /* glibc 2.34 re-versioned these symbols. Pin the old versions so that wheels load on older systems. */
      #if defined(__GLIBC__) && defined(__x86_64__) && defined(__LP64__)
        __asm__(".symver pthread_getattr_np, pthread_getattr_np@GLIBC_2.2.5");
        __asm__(".symver pthread_attr_getstack, pthread_attr_getstack@GLIBC_2.2.5");
      #endif
      static fsm_stack_bounds fsm_find_stack(void) {
          pthread_attr_t attributes;
          void *low = NULL;
          size_t size = 0;
          if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
              pthread_attr_getstack(&attributes, &low, &size);
              pthread_attr_destroy(&attributes);
          }
        #ifndef __GLIBC__
          /* For the main thread, musl reports only the part of the stack that has been used so far. */
          struct rlimit limit;
          if (size && getpid() == syscall(SYS_gettid) && getrlimit(RLIMIT_STACK, &limit) == 0) {
              uintptr_t high = (uintptr_t)low + size;
              size = limit.rlim_cur < high ? limit.rlim_cur : high;
              return (fsm_stack_bounds){high - size, size};
          }
        #endif
          return (fsm_stack_bounds){(uintptr_t)low, size};
      }
    #else
      static fsm_stack_bounds fsm_find_stack(void) { return (fsm_stack_bounds){0, 0}; }
    #endif

    /* Return the free bytes, minus a reserve for the innermost hook's own calls and for raising an error. */
    static CYTHON_UNUSED FSM_NOT_INLINE uintptr_t fsm_get_free_stack_bytes(void) {
      #ifdef _WIN32
        fsm_stack_bounds stack = {0, 0};  /* Not cached: the query is fast, and tracks fiber switches. */
      #else
        static FSM_THREAD_LOCAL fsm_stack_bounds stack;
      #endif
        uintptr_t address = fsm_get_frame_address(), remaining, reserve;
        if (stack.size == 0) stack = fsm_find_stack();
        /* If the bounds are unknown, assume that 1 MiB remains. */
        if (stack.size == 0) stack = (fsm_stack_bounds){address - (1 << 20), 1 << 20};
        remaining = address - stack.end;  /* Exceeds stack.size on a fiber of the embedding application. */
        reserve = Py_MIN(stack.size / 4, 256 * 1024);
        return remaining > reserve ? remaining - reserve : 0;
    }

    /* Thread-local access costs a call, so with the GIL all threads share the last verified address range.
       The range is much smaller than the reserve, so a stale one from a terminated thread is harmless. */
    #define FSM_SAFE_RANGE_BYTES 8192
    #ifdef Py_GIL_DISABLED
      static FSM_THREAD_LOCAL uintptr_t fsm_safe_range_start;
    #else
      static uintptr_t fsm_safe_range_start;
    #endif

    static CYTHON_UNUSED FSM_NOT_INLINE int fsm_measure_stack(uintptr_t address) {
        uintptr_t free_bytes = fsm_get_free_stack_bytes();
        if (free_bytes == 0) {
            PyErr_SetString(PyExc_RecursionError, "Calls are nested too deep for this thread's stack.");
            return -1;
        }
        fsm_safe_range_start = address - Py_MIN(free_bytes, FSM_SAFE_RANGE_BYTES / 2);
        return 0;
    }

    static CYTHON_INLINE int fsm_check_stack(void) {
        char marker;
        uintptr_t address = (uintptr_t)&marker;
        return address - fsm_safe_range_start < FSM_SAFE_RANGE_BYTES ? 0 : fsm_measure_stack(address);
    }
    """
    size_t get_free_stack_bytes "fsm_get_free_stack_bytes" () noexcept nogil
    # Both set RecursionError and return -1 if the stack is exhausted. Only `check_stack` propagates it.
    int check_stack_noexcept "fsm_check_stack" () noexcept
    int check_stack "fsm_check_stack" () except -1
