/* The module, which takes its constants from Python when it is loaded. */
#include "binding.h"

#include <errno.h>

struct Shared shared;
static PyObject *stopped;

PyObject *raise_errno(int error) {
    if (error == shared.STOPPED) {
        PyErr_SetNone(stopped);
        return NULL;
    }
    errno = error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *imported(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

static bool read_constant(const char *module_name, const char *name, long *value) {
    PyObject *found = imported(module_name, name);
    *value = found ? PyLong_AsLong(found) : -1;
    Py_XDECREF(found);
    return !PyErr_Occurred();
}

static bool add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    bool added = type && !PyModule_AddType(module, (PyTypeObject *)type);
    Py_XDECREF(type);
    return added;
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "c_engine"};

PyMODINIT_FUNC PyInit_c_engine(void) {
#define FROM_PYTHON(module, name)                                 \
    if (!read_constant("feedbench." module, #name, &shared.name)) \
        return NULL;
    SHARED_CONSTANTS(FROM_PYTHON)
    if (!(stopped = imported("feedbench.engine.io.problems", "Stopped")))
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && !(add_type(module, &engine_spec) && add_type(module, &stream_spec)))
        Py_CLEAR(module);
    return module;
}
