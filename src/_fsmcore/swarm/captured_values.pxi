# The values outside its owner that a compiled hook reads: globals, closure variables and state attributes.
#
# Numbers, kinds and array descriptors are copied to cells that the compiled code reads. Any other value is a
# compile-time constant, so changing it requires recompilation.

cdef enum:
    MAX_DIMENSIONS = 8

cdef object MISSING = object()
cdef tuple NUMBER_CLASSES = (float, int, np.bool_, np.integer, np.float32)


cdef object get_number_class(object value):
    """Return the class that defines the arithmetic of `value`, or for an int the name of its range."""
    if isinstance(value, (bool, np.generic)):
        return type(value)
    if isinstance(value, float):
        return float
    return "int53" if abs(value) < <int64_t>1 << 52 else "int64" if value <= INT64_MAX else "uint64"


cdef str get_category(object value):
    if type(value) is int:
        return "number" if -INT64_MAX - 1 <= value < 2 * (<object>INT64_MAX + 1) else "object"
    if isinstance(value, NUMBER_CLASSES) and not isinstance(value, Enum):
        return "number"
    if isinstance(value, np.ndarray) and value.ndim <= MAX_DIMENSIONS and value.dtype.kind in "biufcV":
        return "array"
    if isinstance(value, (str, Enum)):
        return "kind"
    return "tuple" if isinstance(value, tuple) else "object"


@cython.final
cdef class CapturedValue:
    """The item or attribute `key` of `parent.value`. If `parent` is None, the value is `key` itself."""

    cdef readonly CapturedValue parent
    cdef readonly object key
    cdef readonly bint is_item
    cdef readonly object value
    cdef readonly str category
    cdef readonly str name
    cdef readonly bint on_state
    cdef public bint pinned  # the compiled code depends on the value itself, not only on its class
    cdef object type_signature  # the properties of the value that the compiled code assumes
    cdef readonly tuple number_classes  # the classes that the compiled code accepts
    cdef readonly tuple observed_classes  # `number_classes`, plus any class seen since compilation
    # A number and the index of its class, a KindCode, or an array's address, size, shape and strides.
    cdef int64_t cell[2 + 2 * MAX_DIMENSIONS]
    cdef Py_buffer buffer  # prevents an array from being resized
    cdef object __weakref__

    def __init__(self, CapturedValue parent, key, str name, bint is_item=False, bint on_state=False):
        self.parent, self.key, self.name, self.is_item = parent, key, name, is_item
        self.on_state = on_state or (parent is not None and parent.on_state)
        value = self.fetch_value()
        if value is MISSING:
            raise LookupError(name)
        self.category = get_category(value)
        self.type_signature = self.get_type_signature(value)
        self.number_classes = (get_number_class(value),) if self.category == "number" else ()
        self.observed_classes = self.number_classes
        self.store_value(value)

    def accept_classes(self, tuple classes not None):
        """Add `classes` to a number's accepted classes. Call this before compiling code that reads it."""
        if self.category == "number":
            self.number_classes = self.observed_classes = tuple(dict.fromkeys(self.number_classes + classes))

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)

    @property
    def address(self):
        """The address of the cell that the compiled code reads."""
        return <size_t>self.cell

    cdef object fetch_value(self):
        if self.parent is None:
            return self.key
        if not self.is_item:
            try:
                return getattr(self.parent.value, self.key, MISSING)
            except ValueError:  # the empty cell of a closure
                return MISSING
        container = self.parent.value
        return container.get(self.key, MISSING) if type(self.key) is str else container[self.key]

    cdef object get_type_signature(self, object value):
        if self.category == "array":
            flags = value.flags
            return type(value), value.dtype, value.ndim, flags.c_contiguous, flags.writeable, flags.aligned
        if self.category == "tuple":
            return type(value), len(value)
        if self.category == "kind":
            return type(value) if isinstance(value, int) else None
        return type(value) if self.category == "object" else None

    cdef int store_value(self, object value) except -1:
        cdef int axis
        cdef Py_buffer view
        if self.category == "number":
            self.store_number(value, self.number_classes.index(get_number_class(value)))
        elif self.category == "kind":
            self.cell[0], self.cell[1] = get_kind_code(value)
        elif self.category == "array":
            PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO)
            self.cell[0], self.cell[1] = <int64_t><size_t>view.buf, view.len // max(view.itemsize, 1)
            for axis in range(view.ndim):
                self.cell[2 + axis], self.cell[2 + view.ndim + axis] = view.shape[axis], view.strides[axis]
            PyBuffer_Release(&self.buffer)
            self.buffer = view
        self.value = value
        return 0

    cdef int store_number(self, object value, Py_ssize_t class_index) except -1:
        cdef double number
        if self.number_classes[class_index] in (float, np.float64, np.float32):
            number = value
            memcpy(self.cell, &number, 8)
        else:
            self.cell[0] = <int64_t><uint64_t>(int(value) & 0xFFFFFFFFFFFFFFFF)
        self.cell[1] = class_index
        return 0

    cdef bint refresh(self) except -1:
        """Store the current value, or return False if the compiled code cannot use it."""
        value = self.fetch_value()
        if value is self.value and self.category != "array":
            return True
        if value is MISSING or get_category(value) != self.category:
            return False
        if self.category == "number" and get_number_class(value) not in self.number_classes:
            self.observed_classes = (*self.number_classes, get_number_class(value))
            if float in self.number_classes:  # hooks that run before recompilation read it as a float
                self.store_number(value, self.number_classes.index(float))
                self.value = MISSING
            return False
        if self.get_type_signature(value) != self.type_signature or (
            self.pinned and not is_equivalent(value, self.value)
        ):
            return False
        self.store_value(value)
        return True


cdef bint is_equivalent(object left, object right) except -1:
    if type(left) is MethodType:
        return left.__func__ is right.__func__
    return left is right or (type(left) is type(right) is str and left == right)


@cython.final
cdef class CapturedValueSet:
    """All values that a program's hooks capture, with parents before their children."""

    cdef list all_values, state_values
    cdef readonly CapturedValue stale  # a value whose change requires recompilation, or None
    cdef readonly list arrays
    cdef uint64_t array_version

    def __cinit__(self):
        self.all_values, self.state_values, self.arrays = [], [], []

    def add(self, CapturedValue captured not None):
        """Add `captured` to the values that `refresh` updates."""
        self.all_values.append(captured)
        if captured.on_state:
            self.state_values.append(captured)
        if captured.category == "array":
            self.arrays.append(captured)

    cpdef bint refresh(self, bint full_check) except -1:
        """Refresh state attributes, or all values if `full_check`. Return False if recompilation is due."""
        cdef CapturedValue captured
        for captured in self.all_values if full_check or self.stale is not None else self.state_values:
            previous_value = captured.value
            if not captured.refresh():
                self.stale = captured
                return False
            self.array_version += captured.category == "array" and captured.value is not previous_value
        self.stale = None
        return True
