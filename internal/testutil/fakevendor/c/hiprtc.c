// The test double of hiprtc. It compiles nothing: the HIP double runs host versions of kernels.
#include <string.h>

#include "../../../device/cudahip/api.h"

HIPRTC_FUNCTIONS(DL_PROTOTYPE)

enum { HAS_KERNEL = 1, NO_KERNEL = 2, INVALID_INPUT = 3, COMPILATION_FAILED = 6 };
static const char code_text[] = "compiled by the hiprtc double", log_text[] = "the source has no __global__ function";

int hiprtcCreateProgram(gpu_handle *program, const char *source, const char *name, int count, const char **headers, const char **names) {
	if (!source || !name || (count && (!headers || !names)))
		return INVALID_INPUT;
	*program = strstr(source, "__global__") ? HAS_KERNEL : NO_KERNEL;
	return 0;
}

int hiprtcCompileProgram(gpu_handle program, int count, const char **options) {
	return count && !options ? INVALID_INPUT : program == HAS_KERNEL ? 0 : COMPILATION_FAILED;
}

int hiprtcGetProgramLogSize(gpu_handle program, size_t *size) { return *size = sizeof log_text, program ? 0 : INVALID_INPUT; }
int hiprtcGetProgramLog(gpu_handle program, char *log) { return strcpy(log, log_text), program ? 0 : INVALID_INPUT; }
int hiprtcGetCodeSize(gpu_handle program, size_t *size) { return *size = sizeof code_text, program ? 0 : INVALID_INPUT; }
int hiprtcGetCode(gpu_handle program, char *code) { return strcpy(code, code_text), program ? 0 : INVALID_INPUT; }
int hiprtcDestroyProgram(gpu_handle *program) { return *program = 0; }
