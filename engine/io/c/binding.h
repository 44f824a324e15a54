/* What the files that speak to Python share. c_engine.pyi describes each type and its methods. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

extern PyType_Spec engine_spec, stream_spec;

/* Raise `OSError`, or `Stopped` for ECANCELED, and return NULL. */
PyObject *raise_errno(int error);
