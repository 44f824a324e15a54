/* What the files that speak to Python share. c_engine.pyi describes each type and its methods. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "engine.h"

extern PyType_Spec engine_spec, stream_spec;

/* Raise `OSError`, or `Stopped` for STOPPED, and return NULL. */
PyObject *raise_errno(int error);
bool copy_text(char **copy, const char *text);
/* Give a read its URL from a list, or none if `urls` is None. */
bool take_url(const Server *server, Read *read, PyObject *urls, Py_ssize_t nth);
