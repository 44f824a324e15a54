/* The calls from a lane to gets.py. Only these take the GIL during a request. */
#include "binding.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool copy_text(char **copy, const char *text) { return (*copy = strdup(text)) || PyErr_NoMemory(); }

bool take_url(const Server *server, Read *read, PyObject *urls, Py_ssize_t nth) {
    if (urls == Py_None)
        return true;
    Py_ssize_t length;
    PyObject *item = PyList_GetItem(urls, nth);
    const char *url = item ? PyUnicode_AsUTF8AndSize(item, &length) : NULL;
    read->signed_ns = now_ns();
    return url && copy_text(&read->url, url + Py_MIN(length, server->origin_bytes));
}

bool sign_again(const Server *server, Read *read) {
    free(read->url);
    read->url = NULL;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *urls = PyObject_CallFunction(server->urls, "[y]", read->name);
    bool taken = urls && take_url(server, read, urls, 0);
    Py_XDECREF(urls);
    PyGILState_Release(state);
    return taken;
}

long hand_over(const Server *server, const Read *read, long long stop, int outcome, long long *size) {
    long count;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *got = PyObject_CallFunction(server->through_obstore, "yLLOi", read->name, read->start, stop,
                                          read->stop ? Py_False : Py_True, outcome);
    if (!got || !PyArg_Parse(got, "(lL)", &count, size))
        count = -EIO;
    Py_XDECREF(got);
    PyGILState_Release(state);
    return count;
}
