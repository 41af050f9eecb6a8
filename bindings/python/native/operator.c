/* The CPU kernel of torch.ops.gorun.all_reduce_, over PyTorch's stable C ABI. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>

#include "native.h"

typedef struct tensor *tensor;
typedef void kernel(uint64_t *stack, uint64_t arguments, uint64_t results);

/* Those that return an int32_t and write a result return 0 on success. */
static struct {
	int32_t (*get_data_ptr)(tensor, void **);
	int32_t (*get_numel)(tensor, int64_t *);
	int32_t (*get_dtype)(tensor, int32_t *);
	int32_t (*is_contiguous)(tensor, bool *);
	int32_t (*copy_)(tensor to, tensor from, int32_t non_blocking);
	int32_t (*get_dim)(tensor, int64_t *);
	int32_t (*get_sizes)(tensor, int64_t **);
	int32_t (*empty_strided)(int64_t dim, const int64_t *sizes, const int64_t *strides, int32_t dtype,
	                         int32_t device_type, int32_t device_index, tensor *);
	int32_t (*device_type_cpu)(void);
	int32_t (*delete_tensor_object)(tensor);
	int32_t (*library_init_impl)(const char *name, const char *key, const char *file, uint32_t line, void **library);
	int32_t (*library_impl)(void *library, const char *name, kernel *);
	/* It throws a C++ exception unless the condition holds. */
	void (*check)(bool condition, const char *function, const char *file, uint32_t line, const char *message);
} torch;

static __typeof__(gorunAllReduce) *all_reduce;
static __typeof__(gorunGetLastError) *last_error;

static struct {
	const char *name;
	gorunDataType_t type;
	int32_t dtype;
} types[] = {
	{"float32", gorunFloat32, 0}, {"bfloat16", gorunBfloat16, 0}, {"float16", gorunFloat16, 0},
	{"float64", gorunFloat64, 0}, {"int8", gorunInt8, 0},         {"uint8", gorunUint8, 0},
	{"int32", gorunInt32, 0},     {"uint32", gorunUint32, 0},     {"int64", gorunInt64, 0},
	{"uint64", gorunUint64, 0},
};
enum { TYPES = sizeof types / sizeof *types };

/* The operator's arguments, as _direct.py declares them. */
enum { TENSOR, COMM, REDUCTION, TIMEOUT_MS };

/* Returns NULL, or why it failed. */
static const char *reduce_contiguous(tensor x, int32_t dtype, const uint64_t *stack) {
	void *data;
	int64_t count;
	if (torch.get_data_ptr(x, &data) || torch.get_numel(x, &count))
		return "gorun takes dense tensors that have memory";
	int i = 0;
	while (i < TYPES && types[i].dtype != dtype)
		i++;
	if (i == TYPES)
		return "the direct operator cannot reduce this dtype: use torch.distributed.all_reduce";
	struct wait wait;
	begin_wait(&wait, (gorunComm_t)stack[COMM], (int64_t)stack[TIMEOUT_MS]);
	const gorunResult_t result =
		all_reduce(data, data, (size_t)count, types[i].type, (gorunRedOp_t)stack[REDUCTION], wait.comm, NULL);
	end_wait(&wait);
	return result == gorunSuccess ? NULL : last_error();
}

/* A compiler is free to choose a tensor's strides, so any must do. */
static const char *reduce_copy(tensor x, int32_t dtype, const uint64_t *stack) {
	const char *failure = "the tensor cannot be copied";
	int64_t dim, *sizes;
	if (torch.get_dim(x, &dim) || torch.get_sizes(x, &sizes))
		return failure;
	int64_t strides[dim + 1];
	for (int64_t i = dim - 1, stride = 1; i >= 0; stride *= sizes[i--])
		strides[i] = stride;
	tensor copy;
	if (torch.empty_strided(dim, sizes, strides, dtype, torch.device_type_cpu(), 0, &copy))
		return failure;
	if (!torch.copy_(copy, x, 0)) {
		const char *cause = reduce_contiguous(copy, dtype, stack);
		if (cause || !torch.copy_(x, copy, 0))
			failure = cause;
	}
	torch.delete_tensor_object(copy);
	return failure;
}

static void all_reduce_kernel(uint64_t *stack, uint64_t arguments, uint64_t results) {
	(void)arguments, (void)results;
	const tensor x = (tensor)stack[TENSOR];
	const char *failure = "gorun takes dense tensors";
	int32_t dtype;
	bool contiguous;
	if (!torch.get_dtype(x, &dtype) && !torch.is_contiguous(x, &contiguous))
		failure = (contiguous ? reduce_contiguous : reduce_copy)(x, dtype, stack);
	torch.delete_tensor_object(x); /* a kernel owns its arguments */
	if (failure)
		torch.check(false, __func__, __FILE__, __LINE__, failure);
}

/* Registers the kernel, given the handles of both libraries. Returns NULL, or the function that is missing or failed. */
EXPORT const char *gorun_python_register_operator(void *libtorch, void *libgorun) {
#define FIND(name) \
	if (!(*(void **)&torch.name = dlsym(libtorch, "aoti_torch_" #name))) \
		return "aoti_torch_" #name
	FIND(get_data_ptr);
	FIND(get_numel);
	FIND(get_dtype);
	FIND(is_contiguous);
	FIND(copy_);
	FIND(get_dim);
	FIND(get_sizes);
	FIND(empty_strided);
	FIND(device_type_cpu);
	FIND(delete_tensor_object);
	FIND(library_init_impl);
	FIND(library_impl);
	FIND(check);
	for (int i = 0; i < TYPES; i++) {
		static char name[64];
		snprintf(name, sizeof name, "aoti_torch_dtype_%s", types[i].name);
		int32_t (*dtype)(void);
		if (!(*(void **)&dtype = dlsym(libtorch, name)))
			return name;
		types[i].dtype = dtype();
	}
	*(void **)&all_reduce = dlsym(libgorun, "gorunAllReduce");
	*(void **)&last_error = dlsym(libgorun, "gorunGetLastError");

	void *library; /* it is never freed, which would remove the kernel */
	if (torch.library_init_impl("gorun", "CPU", __FILE__, __LINE__, &library) ||
	    torch.library_impl(library, "all_reduce_", all_reduce_kernel))
		return "aoti_torch_library_impl";
	return NULL;
}
