/* The allreduce of a CPU tensor, which it looks at through DLPack's table of C functions. Asking the tensor the same
 * from Python takes longer than a small allreduce does. */
#include <stdbool.h>

#include "python.h"

/* DLPack's DLTensor and DLPackExchangeAPI, of major version 1. */
struct view {
	char *data;
	int32_t device_type, device_index, dimensions;
	uint8_t kind, bits;
	uint16_t lanes;
	const int64_t *shape, *strides;
	uint64_t offset;
};
struct exchange {
	uint32_t major, minor;
	void *unused[4];
	int (*view)(PyObject *, struct view *); /* returns 0, or sets an exception */
};
enum { ON_CPU = 1, KINDS = 5, DECLINED = -1 };

/* By DLPack's kind (signed, unsigned, float, handle, bfloat), and then by bytes. */
static const gorunDataType_t types[KINDS][9] = {
	{[1] = gorunInt8, [4] = gorunInt32, [8] = gorunInt64},
	{[1] = gorunUint8, [4] = gorunUint32, [8] = gorunUint64},
	{[2] = gorunFloat16, [4] = gorunFloat32, [8] = gorunFloat64},
	[4] = {[2] = gorunBfloat16},
};

static const struct exchange *exchange;
static PyObject *tensor_class, *is_negated;
static int64_t all_reduce;

/* Returns the number of elements, or 0 unless they lie end to end. */
static int64_t contiguous_length(const struct view *v) {
	int64_t length = 1;
	for (int32_t i = v->dimensions - 1; i >= 0; length *= v->shape[i--])
		if (v->strides && v->shape[i] != 1 && v->strides[i] != length)
			return 0;
	return length;
}

/* Reports whether x is no subclass's, and its values are those in the memory that v describes. */
static bool look_at(PyObject *x, struct view *v) {
	PyObject *class = PyObject_Type(x);
	Py_DecRef(class);
	if (!exchange || class != tensor_class)
		return false;
	PyObject *negated = exchange->view(x, v) ? NULL : PyObject_CallFunctionObjArgs(is_negated, x, NULL);
	if (!negated) {
		PyErr_Clear(); /* the long way has the better message */
		return false;
	}
	const bool plain = !PyObject_IsTrue(negated);
	Py_DecRef(negated);
	return plain && v->data && v->device_type == ON_CPU;
}

static PyObject *reduce(PyObject *self, PyObject *const *arguments, ssize_t count) {
	(void)self;
	enum { COMM, TIMEOUT_MS, REDUCTION, TENSOR };
	if (count != TENSOR + 1) {
		PyErr_BadArgument();
		return NULL;
	}
	int64_t values[TENSOR];
	if (!to_integers(values, arguments, TENSOR))
		return NULL;
	struct view v;
	if (!look_at(arguments[TENSOR], &v) || v.kind >= KINDS || v.lanes != 1 || v.bits % 8 || v.bits > 64)
		return PyLong_FromLong(DECLINED);
	const int64_t data = (int64_t)(v.data + v.offset), length = contiguous_length(&v), type = types[v.kind][v.bits / 8];
	if (!length || !type)
		return PyLong_FromLong(DECLINED);
	const int64_t parameters[MAX_PARAMETERS] = {data, data, length, type, values[REDUCTION], values[COMM]};
	return call_blocking(all_reduce, values[COMM], values[TIMEOUT_MS], parameters);
}

/* Takes torch.Tensor, its is_neg, its __dlpack_c_exchange_api__ or None, and the address of gorunAllReduce. */
EXPORT PyObject *gorun_python_reduce(PyObject *class, PyObject *is_neg, PyObject *capsule, int64_t function) {
	static PyMethodDef method = {"reduce", reduce, METH_FASTCALL, "reduce(comm, timeout_ms, reduction, x) -> result"};
	const struct exchange *found = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
	PyErr_Clear();
	exchange = found && found->major == 1 && found->view ? found : NULL;
	Py_IncRef(tensor_class = class);
	Py_IncRef(is_negated = is_neg);
	all_reduce = function;
	return PyCFunction_NewEx(&method, NULL, NULL);
}
