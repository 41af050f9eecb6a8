// The part of cuBLAS that gorun calls.
#ifndef GORUN_GEMM_CUBLAS_H
#define GORUN_GEMM_CUBLAS_H

#include "../../internal/device/dlopen/table.h"

#define CUBLAS_FUNCTIONS(X) \
	X(int, create, cublasCreate_v2, (uint64_t *handle), (handle)) \
	X(int, destroy, cublasDestroy_v2, (uint64_t handle), (handle)) \
	X(int, set_stream, cublasSetStream_v2, (uint64_t handle, uint64_t stream), (handle, stream)) \
	X(const char *, status_string, cublasGetStatusString, (int status), (status)) \
	X(int, gemm, cublasGemmEx, \
	  (uint64_t handle, int op_a, int op_b, int m, int n, int k, const void *alpha, uint64_t a, int type_a, int lda, \
	   uint64_t b, int type_b, int ldb, const void *beta, uint64_t c, int type_c, int ldc, int compute, int algorithm), \
	  (handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc, compute, algorithm))

#define CUBLAS_CONSTANTS(K) \
	K(CUBLAS_OP_N, 0) K(CUBLAS_OP_T, 1) K(CUBLAS_COMPUTE_32F, 68) K(CUBLAS_GEMM_DEFAULT, -1) \
	K(CUDA_R_32F, 0) K(CUDA_R_16F, 2) K(CUDA_R_16BF, 14)

enum { CUBLAS_CONSTANTS(DL_CONSTANT) };

#endif
