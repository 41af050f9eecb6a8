/* The function through which Python makes blocking calls of libgorun. */
#include "python.h"

/* Every parameter in gorun.h is an integer or a pointer. On amd64 and arm64 those fill the same registers and stack
 * slots whatever their width, and a function ignores any that it does not have. */
typedef gorunResult_t any_function(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);

PyObject *call_blocking(int64_t function, int64_t comm, int64_t timeout_ms, const int64_t p[MAX_PARAMETERS]) {
	void *thread = PyEval_SaveThread();
	struct wait wait;
	begin_wait(&wait, (gorunComm_t)comm, timeout_ms);
	const gorunResult_t result = ((any_function *)function)(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]);
	end_wait(&wait);
	PyEval_RestoreThread(thread);
	/* After Ctrl-C, KeyboardInterrupt goes before the failure that it has caused. */
	return result != gorunSuccess && PyErr_CheckSignals() ? NULL : PyLong_FromLong(result);
}

int to_integers(int64_t *values, PyObject *const *arguments, ssize_t count) {
	for (ssize_t i = 0; i < count; i++)
		if ((values[i] = PyLong_AsLongLong(arguments[i])) == -1 && PyErr_Occurred())
			return 0;
	return 1;
}

static PyObject *call(PyObject *self, PyObject *const *arguments, ssize_t count) {
	(void)self;
	enum { FUNCTION, COMM, TIMEOUT_MS, FIRST_PARAMETER, MAX_ARGUMENTS = FIRST_PARAMETER + MAX_PARAMETERS };
	if (count < FIRST_PARAMETER || count > MAX_ARGUMENTS) {
		PyErr_BadArgument();
		return NULL;
	}
	int64_t values[MAX_ARGUMENTS] = {0};
	if (!to_integers(values, arguments, count))
		return NULL;
	return call_blocking(values[FUNCTION], values[COMM], values[TIMEOUT_MS], values + FIRST_PARAMETER);
}

EXPORT PyObject *gorun_python_call(void) {
	static PyMethodDef method = {"call", call, METH_FASTCALL, "call(function, comm, timeout_ms, *integers) -> result"};
	return PyCFunction_NewEx(&method, NULL, NULL);
}
