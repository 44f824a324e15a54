/* A step's two waits. Being woken takes a tenth of dlrm's step, so each wait can spin through its last microseconds. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* In memory that a host's ranks share. It starts as zeros. */
typedef struct {
    uint32_t arrived, round, sleepers;
} Barrier;

static const int64_t NS_PER_S = 1000000000;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static PyObject *sleep_until(PyObject *Py_UNUSED(module), PyObject *arguments) {
    long long deadline, spin_ns;
    if (!PyArg_ParseTuple(arguments, "LL", &deadline, &spin_ns))
        return NULL;
    struct timespec wake = {(deadline - spin_ns) / NS_PER_S, (deadline - spin_ns) % NS_PER_S};
    Py_BEGIN_ALLOW_THREADS
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL) == EINTR)
        continue;
    while (now_ns() < deadline)
        continue;
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static void meet(Barrier *barrier, uint32_t count, int64_t spin_ns) {
    uint32_t round = __atomic_load_n(&barrier->round, __ATOMIC_SEQ_CST);
    if (__atomic_add_fetch(&barrier->arrived, 1, __ATOMIC_SEQ_CST) == count) {
        __atomic_store_n(&barrier->arrived, 0, __ATOMIC_SEQ_CST);
        __atomic_store_n(&barrier->round, round + 1, __ATOMIC_SEQ_CST);
        if (__atomic_load_n(&barrier->sleepers, __ATOMIC_SEQ_CST))
            syscall(SYS_futex, &barrier->round, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
        return;
    }
    for (int64_t spin_until = now_ns() + spin_ns; __atomic_load_n(&barrier->round, __ATOMIC_SEQ_CST) == round;) {
        if (now_ns() < spin_until)
            continue;
        __atomic_add_fetch(&barrier->sleepers, 1, __ATOMIC_SEQ_CST);
        syscall(SYS_futex, &barrier->round, FUTEX_WAIT, round, NULL, NULL, 0);
        __atomic_sub_fetch(&barrier->sleepers, 1, __ATOMIC_SEQ_CST);
    }
}

static PyObject *barrier(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long address;
    unsigned count;
    long long spin_ns;
    if (!PyArg_ParseTuple(arguments, "KIL", &address, &count, &spin_ns))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    meet((Barrier *)(uintptr_t)address, count, spin_ns);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"sleep_until", sleep_until, METH_VARARGS, NULL},
    {"barrier", barrier, METH_VARARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "c_waits", .m_methods = methods};

PyMODINIT_FUNC PyInit_c_waits(void) { return PyModule_Create(&definition); }
