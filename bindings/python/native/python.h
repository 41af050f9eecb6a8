/* The part of Python's stable ABI that this library uses. */
#ifndef GORUN_PYTHON_PYTHON_H
#define GORUN_PYTHON_PYTHON_H

#include <sys/types.h>

#include "native.h"

typedef struct PyObject PyObject;
typedef struct {
	const char *name;
	PyObject *(*function)(PyObject *self, PyObject *const *arguments, ssize_t count);
	int flags;
	const char *doc;
} PyMethodDef;
#define METH_FASTCALL 0x80

PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
void *PyCapsule_GetPointer(PyObject *, const char *name);
PyObject *PyLong_FromLong(long);
long long PyLong_AsLongLong(PyObject *);
PyObject *PyObject_CallFunctionObjArgs(PyObject *, ...);
int PyObject_IsTrue(PyObject *);
PyObject *PyObject_Type(PyObject *);
void Py_IncRef(PyObject *);
void Py_DecRef(PyObject *);
PyObject *PyErr_Occurred(void);
void PyErr_Clear(void);
int PyErr_BadArgument(void);
int PyErr_CheckSignals(void);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);

enum { MAX_PARAMETERS = 8 };

/* Calls a function of libgorun without the GIL, and returns its result, or NULL after Ctrl-C. */
PyObject *call_blocking(int64_t function, int64_t comm, int64_t timeout_ms, const int64_t parameters[MAX_PARAMETERS]);
/* Returns 0, with an exception set, unless all are integers. */
int to_integers(int64_t *values, PyObject *const *arguments, ssize_t count);

#endif
