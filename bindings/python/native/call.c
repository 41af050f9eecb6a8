/* The function through which Python makes blocking calls of libgorun. */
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
PyObject *PyLong_FromLong(long);
long long PyLong_AsLongLong(PyObject *);
PyObject *PyErr_Occurred(void);
int PyErr_BadArgument(void);
int PyErr_CheckSignals(void);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);

/* Every parameter in gorun.h is an integer or a pointer. On amd64 and arm64 those fill the same registers and stack
 * slots whatever their width, and a function ignores any that it does not have. */
enum { FUNCTION, COMM, TIMEOUT_MS, FIRST_PARAMETER, MAX_ARGUMENTS = FIRST_PARAMETER + 8 };
typedef gorunResult_t any_function(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);

static PyObject *call(PyObject *self, PyObject *const *arguments, ssize_t count) {
	(void)self;
	if (count < FIRST_PARAMETER || count > MAX_ARGUMENTS) {
		PyErr_BadArgument();
		return NULL;
	}
	int64_t values[MAX_ARGUMENTS] = {0};
	for (ssize_t i = 0; i < count; i++)
		if ((values[i] = PyLong_AsLongLong(arguments[i])) == -1 && PyErr_Occurred())
			return NULL;

	void *thread = PyEval_SaveThread();
	struct wait wait;
	begin_wait(&wait, (gorunComm_t)values[COMM], values[TIMEOUT_MS]);
	const int64_t *p = values + FIRST_PARAMETER;
	const gorunResult_t result = ((any_function *)values[FUNCTION])(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]);
	end_wait(&wait);
	PyEval_RestoreThread(thread);
	/* After Ctrl-C, KeyboardInterrupt goes before the failure that it has caused. */
	return result != gorunSuccess && PyErr_CheckSignals() ? NULL : PyLong_FromLong(result);
}

EXPORT PyObject *gorun_python_call(void) {
	static PyMethodDef method = {"call", call, METH_FASTCALL, "call(function, comm, timeout_ms, *integers) -> result"};
	return PyCFunction_NewEx(&method, NULL, NULL);
}
