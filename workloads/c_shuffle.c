/* shuffle.py's `permute`. In Python it would take longer than reading a small file does. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

enum { ROUNDS = 6 };
static const uint64_t MULTIPLIER = 0x9E3779B97F4A7C15;

static uint64_t feistel(uint64_t value, int half_bits, const unsigned long long *keys) {
    uint64_t left = value >> half_bits, right = value & ((UINT64_C(1) << half_bits) - 1);
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t mixed = (right ^ keys[round]) * MULTIPLIER, before = left;
        left = right;
        right = before ^ ((mixed ^ mixed >> 32) * MULTIPLIER) >> (64 - half_bits);
    }
    return left << half_bits | right;
}

static PyObject *permute(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long position, stop, step, count, keys[ROUNDS];
    int half_bits;
    if (!PyArg_ParseTuple(arguments, "KKKKi(KKKKKK)", &position, &stop, &step, &count, &half_bits, keys, keys + 1,
                          keys + 2, keys + 3, keys + 4, keys + 5))
        return NULL;
    PyObject *found = PyList_New(0);
    for (; found && position < stop; position += step) {
        uint64_t value = position;
        do
            value = feistel(value, half_bits, keys);
        while (value >= count);
        PyObject *number = PyLong_FromUnsignedLongLong(value);
        if (!number || PyList_Append(found, number))
            Py_CLEAR(found);
        Py_XDECREF(number);
    }
    return found;
}

static PyMethodDef methods[] = {{"permute", permute, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "c_shuffle", .m_methods = methods};

PyMODINIT_FUNC PyInit_c_shuffle(void) { return PyModule_Create(&definition); }
