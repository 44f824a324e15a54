/* The engine as Python sees it. */
#include "binding.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    PyObject_HEAD
    Engine engine;
    Server server;
    Py_buffer histograms, slots, buffers, header;
} EngineObject;

static bool make_lanes(EngineObject *self) {
    Engine *engine = &self->engine;
    int count = self->slots.len / (shared.SLOT_WORDS * sizeof(int64_t));
    if (!count || self->buffers.len < count || engine->alignment < 1 || engine->fold_bytes < 0 ||
        (size_t)self->histograms.len != shared.HISTOGRAM_WORDS * sizeof(int64_t))
        return PyErr_Format(PyExc_ValueError, "the counter page or the buffers do not fit the engine");
    engine->histograms = self->histograms.buf;
    engine->buffer_bytes = self->buffers.len / count;
    if (!(engine->lanes = calloc(count, sizeof(Lane))) || !(engine->idle = calloc(count, sizeof(Lane *))) ||
        !(engine->spare = calloc(count, sizeof(char *))))
        return PyErr_NoMemory();
    engine->lane_count = engine->idle_count = engine->spare_count = count;
    for (int at = 0; at < count; at++)
        engine->lanes[at].connection = -1;
    size_t most_pieces = 1 + (engine->fold_bytes ? engine->buffer_bytes / engine->fold_bytes : 0);
    for (int at = 0; at < count; at++) {
        Lane *lane = engine->idle[count - 1 - at] = engine->lanes + at;
        lane->slot = (int64_t *)self->slots.buf + at * shared.SLOT_WORDS;
        lane->buffer = engine->spare[count - 1 - at] = (char *)self->buffers.buf + at * engine->buffer_bytes;
        sem_init(&lane->given_work, 0, 0);
        if (!(lane->pieces = calloc(most_pieces, sizeof(struct iovec))))
            return PyErr_NoMemory();
    }
    return true;
}

static PyObject *new_engine(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    EngineObject *self = (EngineObject *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    Engine *engine = &self->engine;
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->caught_up, NULL);
    int direct;
    if (!PyArg_ParseTuple(arguments, "ippLLw*w*w*", &engine->folder, &direct, &engine->evicts, &engine->alignment,
                          &engine->fold_bytes, &self->histograms, &self->slots, &self->buffers) ||
        !make_lanes(self)) {
        Py_DECREF(self);
        return NULL;
    }
    engine->open_flags = O_RDONLY | O_CLOEXEC | (direct ? O_DIRECT : 0);
    return (PyObject *)self;
}

static void free_tasks(Task *task) {
    for (Task *next; task; task = next) {
        next = task->next;
        task_free(task);
    }
}

/* A thread that serves holds a reference, so no lane is at work. */
static void free_engine(EngineObject *self) {
    Engine *engine = &self->engine;
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    if (engine->ring)
        ring_close(engine->ring);
    for (int at = 0; at < engine->lane_count; at++) {
        http_close(engine->lanes + at);
        free(engine->lanes[at].pieces);
    }
    free(self->server.host);
    free(self->server.port);
    free(self->server.authority);
    Py_XDECREF((PyObject *)self->server.through_obstore);
    Py_XDECREF((PyObject *)self->server.urls);
    PyBuffer_Release(&self->header);
    free_tasks(engine->oldest);
    free(engine->lanes);
    free(engine->idle);
    free(engine->spare);
    PyBuffer_Release(&self->histograms);
    PyBuffer_Release(&self->slots);
    PyBuffer_Release(&self->buffers);
    PyObject_Free(self);
    Py_DECREF(type);
}

static Task *new_task(int count) {
    Task *task = calloc(1, sizeof(Task) + count * sizeof(Read));
    if (task)
        task->count = count;
    else
        PyErr_NoMemory();
    return task;
}

static Task *task_of_files(const EngineObject *self, PyObject *files, PyObject *urls, Py_ssize_t first, int count) {
    Task *task = new_task(count);
    for (int at = 0; task && at < count; at++) {
        Read *read = task->reads + at;
        const char *name;
        *read = (Read){.opens = true, .fd = -1};
        if (!PyArg_Parse(PyList_GetItem(files, first + at), "(LyLL)", &read->index, &name, &read->start, &read->stop) ||
            !copy_text(&read->name, name) || !take_url(&self->server, read, urls, first + at)) {
            task_free(task);
            return NULL;
        }
    }
    return task;
}

static PyObject *failure_of(const Lane *lane) {
    if (PyErr_Occurred())
        return NULL;
    if (lane->call != FAILED)
        Py_RETURN_NONE;
    return Py_BuildValue("LiLL", lane->read->index, lane->error, lane->read->start, lane->read->stop);
}

static PyObject *run_now(Engine *engine, Task *task) {
    Py_BEGIN_ALLOW_THREADS
    lane_start(engine, engine->lanes, task);
    lane_run(engine, engine->lanes);
    Py_END_ALLOW_THREADS
    PyObject *failure = failure_of(engine->lanes);
    task_free(task);
    return failure;
}

static PyObject *read_files(EngineObject *self, PyObject *arguments) {
    PyObject *files, *urls = Py_None;
    if (!PyArg_ParseTuple(arguments, "O!|O", &PyList_Type, &files, &urls))
        return NULL;
    if (!PyList_Size(files))
        Py_RETURN_NONE;
    Task *task = task_of_files(self, files, urls, 0, PyList_Size(files));
    return task ? run_now(&self->engine, task) : NULL;
}

static PyObject *read_range(EngineObject *self, PyObject *arguments) {
    Engine *engine = &self->engine;
    Read read = {0};
    Py_buffer buffer;
    const char *name = "";
    PyObject *urls = Py_None, *failure = NULL;
    if (!PyArg_ParseTuple(arguments, "w*iLL|yO", &buffer, &read.fd, &read.start, &read.stop, &name, &urls))
        return NULL;
    Task *task = buffer.len == engine->buffer_bytes ? new_task(1) : (Task *)raise_errno(EINVAL);
    if (task) {
        task->reads[0] = read;
        engine->lanes->buffer = buffer.buf;
        if (copy_text(&task->reads->name, name) && take_url(&self->server, task->reads, urls, 0))
            failure = run_now(engine, task);
        else
            task_free(task);
        engine->lanes->buffer = self->buffers.buf;
    }
    PyBuffer_Release(&buffer);
    return failure;
}

static PyObject *submit(EngineObject *self, PyObject *arguments) {
    PyObject *files, *urls = Py_None;
    int each;
    if (!PyArg_ParseTuple(arguments, "O!i|O", &PyList_Type, &files, &each, &urls))
        return NULL;
    if (each < 1)
        return PyErr_Format(PyExc_ValueError, "a task needs at least one file");
    Task *first = NULL, *last = NULL;
    for (Py_ssize_t at = 0, count = PyList_Size(files); at < count; at += each) {
        Task *task = task_of_files(self, files, urls, at, Py_MIN(each, count - at));
        if (!task) {
            free_tasks(first);
            return NULL;
        }
        *(last ? &last->next : &first) = task;
        last = task;
    }
    if (first)
        queue_add(&self->engine, first, last);
    Py_RETURN_NONE;
}

static PyObject *wait_for(EngineObject *self, PyObject *number) {
    long long count = PyLong_AsLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    queue_wait(&self->engine, count);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *serve(EngineObject *self, PyObject *number) {
    Engine *engine = &self->engine;
    long at = PyLong_AsLong(number);
    if (at < 0 || at >= engine->lane_count)
        return PyErr_Format(PyExc_ValueError, "there is no such lane");
    Lane *lane = engine->lanes + at;
    int error = 0;
    Py_BEGIN_ALLOW_THREADS
    if (engine->ring)
        error = ring_serve(engine, &lane);
    else
        queue_serve(engine, lane);
    Py_END_ALLOW_THREADS
    return error ? raise_errno(error) : failure_of(lane);
}

static PyObject *repeat(EngineObject *self, PyObject *arguments) {
    Engine *engine = &self->engine;
    Pattern p;
    Py_buffer fds, turn;
    int at, error = EINVAL;
    if (!PyArg_ParseTuple(arguments, "i(iLLLpLLLLK(yyL))y*Lw*", &at, &p.operation, &p.request_bytes, &p.per_turn,
                          &p.places, &p.shuffled, &p.last_turn, &p.until_ns, &p.first_due_ns, &p.every_ns, &p.salt,
                          &p.folder_stem, &p.file_stem, &p.folders, &fds, &p.stripe_bytes, &turn))
        return NULL;
    p.fds = fds.buf, p.fd_count = fds.len / sizeof(int), p.turn = turn.buf;
    bool has_data = p.operation == shared.READING || p.operation == shared.WRITING;
    bool data_fits = p.fd_count && p.stripe_bytes > 0 && p.request_bytes > 0 && !(p.request_bytes % 4096) &&
                     p.request_bytes <= engine->buffer_bytes;
    if (at >= 0 && at < engine->lane_count && p.places > 0 && p.folders > 0 && turn.len == sizeof(int64_t) &&
        (data_fits || !has_data)) {
        Py_BEGIN_ALLOW_THREADS
        error = engine->ring ? ring_repeat(engine, &p) : pattern_run(engine, engine->lanes + at, &p);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&fds);
    PyBuffer_Release(&turn);
    return PyLong_FromLong(error);
}

static PyObject *use_ring(EngineObject *self, PyObject *arguments) {
    int may_block, pin_buffers;
    if (!PyArg_ParseTuple(arguments, "pp", &may_block, &pin_buffers))
        return NULL;
    int error = self->engine.ring ? EEXIST : ring_open(&self->engine, may_block, pin_buffers);
    return error ? raise_errno(error) : Py_NewRef(Py_None);
}

static PyObject *use_server(EngineObject *self, PyObject *arguments) {
    Server *server = &self->server;
    const char *host, *port, *authority;
    PyObject *through_obstore, *urls;
    if (self->header.obj)
        return raise_errno(EEXIST);
    if (!PyArg_ParseTuple(arguments, "(sss)pOOLw*", &host, &port, &authority, &server->discards, &through_obstore,
                          &urls, &server->fresh_ns, &self->header) ||
        !copy_text(&server->host, host) || !copy_text(&server->port, port) || !copy_text(&server->authority, authority))
        return NULL;
    if (self->header.len <= 8 * Py_MAX(shared.ENGINE_BITS, shared.SCATTERS))
        return PyErr_Format(PyExc_ValueError, "the counter page does not fit the engine");
    server->header = self->header.buf;
    server->through_obstore = Py_NewRef(through_obstore);
    server->urls = Py_NewRef(urls);
    server->origin_bytes = strlen("http://") + strlen(authority);
    self->engine.server = server;
    Py_RETURN_NONE;
}

static PyObject *stop(EngineObject *self, PyObject *Py_UNUSED(nothing)) {
    self->engine.stopping = true;
    queue_wake_all(&self->engine);
    Py_RETURN_NONE;
}

static PyObject *resume(EngineObject *self, PyObject *Py_UNUSED(nothing)) {
    self->engine.stopping = false;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"read_files", (PyCFunction)read_files, METH_VARARGS, NULL},
    {"read_range", (PyCFunction)read_range, METH_VARARGS, NULL},
    {"submit", (PyCFunction)submit, METH_VARARGS, NULL},
    {"wait", (PyCFunction)wait_for, METH_O, NULL},
    {"serve", (PyCFunction)serve, METH_O, NULL},
    {"repeat", (PyCFunction)repeat, METH_VARARGS, NULL},
    {"use_ring", (PyCFunction)use_ring, METH_VARARGS, NULL},
    {"use_server", (PyCFunction)use_server, METH_VARARGS, NULL},
    {"stop", (PyCFunction)stop, METH_NOARGS, NULL},
    {"resume", (PyCFunction)resume, METH_NOARGS, NULL},
    {0},
};
static PyType_Slot slots[] = {{Py_tp_new, new_engine}, {Py_tp_dealloc, free_engine}, {Py_tp_methods, methods}, {0}};
PyType_Spec engine_spec = {"c_engine.Engine", sizeof(EngineObject), 0, Py_TPFLAGS_DEFAULT, slots};
