/* A stream as Python sees it. */
#include "binding.h"

#include "stream.h"

#include <errno.h>
#include <fcntl.h>

typedef struct {
    PyObject_HEAD
    Stream stream;
    Py_buffer pool, buffers, slot, histograms;
} StreamObject;

static bool fits(const StreamObject *self) {
    const Stream *stream = &self->stream;
    return stream->alignment > 0 && stream->request_bytes > 0 && !(stream->request_bytes % shared.STAMP_EVERY) &&
           !((uintptr_t)self->buffers.buf % shared.STAMP_EVERY) &&
           self->buffers.len >= stream->request_bytes * (1 + stream->streams) &&
           self->pool.len >= 8 * (shared.BLOCK_WORDS + (1 << shared.SHIFT_BITS));
}

static PyObject *new_stream(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    StreamObject *self = (StreamObject *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    Stream *stream = &self->stream;
    stream->fd = -1;
    if (!PyArg_ParseTuple(arguments, "iiLLppKy*w*", &stream->folder, &stream->open_flags, &stream->alignment,
                          &stream->request_bytes, &stream->reserves, &stream->streams, &stream->seed, &self->pool,
                          &self->buffers) ||
        !(fits(self) || PyErr_Format(PyExc_ValueError, "the pool or the buffers do not fit the stream"))) {
        Py_DECREF(self);
        return NULL;
    }
    stream->open_flags |= O_CLOEXEC;
    stream->pool = self->pool.buf;
    stream->buffers = self->buffers.buf;
    return (PyObject *)self;
}

static void release_meter(StreamObject *self) {
    PyBuffer_Release(&self->slot);
    PyBuffer_Release(&self->histograms);
}

static void free_stream(StreamObject *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    if (self->stream.fd >= 0)
        stream_close(&self->stream);
    release_meter(self);
    PyBuffer_Release(&self->pool);
    PyBuffer_Release(&self->buffers);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *outcome(int error) { return error ? raise_errno(error) : Py_NewRef(Py_None); }

static PyObject *open_file(StreamObject *self, PyObject *arguments) {
    Stream *stream = &self->stream;
    const char *name;
    int error = EINVAL;
    if (stream->fd >= 0)
        return raise_errno(EBUSY);
    release_meter(self);
    if (!PyArg_ParseTuple(arguments, "w*w*yLK(KK)", &self->slot, &self->histograms, &name, &stream->size,
                          &stream->index, &stream->stamp_run, &stream->stamp_salt))
        return NULL;
    stream->slot = self->slot.buf;
    stream->histograms = self->histograms.buf;
    if (self->slot.len == 8 * shared.SLOT_WORDS && self->histograms.len == 8 * shared.HISTOGRAM_WORDS) {
        Py_BEGIN_ALLOW_THREADS
        error = stream_open(stream, name);
        Py_END_ALLOW_THREADS
    }
    return error ? raise_errno(error) : PyLong_FromLong(stream->fd);
}

/* Most of a format's pieces are small, and letting go of the GIL would take longer than they do. */
static PyObject *pass(Stream *stream, const char *data, long long count) {
    int error;
    if (stream->fd < 0 || count < 0 || count > stream->size - stream->offset - stream->used)
        return PyErr_Format(PyExc_ValueError, "these bytes are not within an open file's size");
    if (count <= stream->request_bytes - stream->used)
        return outcome(stream_pass(stream, data, count));
    Py_BEGIN_ALLOW_THREADS
    error = stream_pass(stream, data, count);
    Py_END_ALLOW_THREADS
    return outcome(error);
}

static PyObject *put(StreamObject *self, PyObject *bytes) {
    char *data;
    Py_ssize_t count;
    return PyBytes_AsStringAndSize(bytes, &data, &count) ? NULL : pass(&self->stream, data, count);
}

static PyObject *skip(StreamObject *self, PyObject *number) {
    long long count = PyLong_AsLongLong(number);
    return PyErr_Occurred() ? NULL : pass(&self->stream, NULL, count);
}

static PyObject *take(StreamObject *self, PyObject *number) {
    Stream *stream = &self->stream;
    long long most = PyLong_AsLongLong(number), room = stream->request_bytes - stream->used % stream->request_bytes;
    PyObject *passed = PyErr_Occurred() ? NULL : pass(stream, NULL, Py_MIN(most, room));
    if (!passed)
        return NULL;
    Py_DECREF(passed);
    Py_ssize_t end = stream->buffer - stream->buffers + stream->used;
    return PySequence_GetSlice(self->buffers.obj, end - Py_MIN(most, room), end);
}

static PyObject *on_open_file(Stream *stream, int (*call)(Stream *)) {
    int error = EBADF;
    if (stream->fd >= 0) {
        Py_BEGIN_ALLOW_THREADS
        error = call(stream);
        Py_END_ALLOW_THREADS
    }
    return error ? raise_errno(error) : PyLong_FromLongLong(stream->offset);
}

static PyObject *end(StreamObject *self, PyObject *Py_UNUSED(nothing)) {
    return on_open_file(&self->stream, stream_write);
}

static PyObject *close_file(StreamObject *self, PyObject *Py_UNUSED(nothing)) {
    return on_open_file(&self->stream, stream_close);
}

static PyObject *stop(StreamObject *self, PyObject *Py_UNUSED(nothing)) {
    self->stream.stopping = true;
    Py_RETURN_NONE;
}

static PyObject *resume(StreamObject *self, PyObject *Py_UNUSED(nothing)) {
    self->stream.stopping = false;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"open", (PyCFunction)open_file, METH_VARARGS, NULL},
    {"put", (PyCFunction)put, METH_O, NULL},
    {"skip", (PyCFunction)skip, METH_O, NULL},
    {"take", (PyCFunction)take, METH_O, NULL},
    {"end", (PyCFunction)end, METH_NOARGS, NULL},
    {"close", (PyCFunction)close_file, METH_NOARGS, NULL},
    {"stop", (PyCFunction)stop, METH_NOARGS, NULL},
    {"resume", (PyCFunction)resume, METH_NOARGS, NULL},
    {0},
};
static PyType_Slot slots[] = {{Py_tp_new, new_stream}, {Py_tp_dealloc, free_stream}, {Py_tp_methods, methods}, {0}};
PyType_Spec stream_spec = {"c_engine.Stream", sizeof(StreamObject), 0, Py_TPFLAGS_DEFAULT, slots};
