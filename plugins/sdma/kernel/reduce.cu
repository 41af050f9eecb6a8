// The reduction kernels, one for each element type. nvcc turns this file into
// reduce.ptx (make sdma-ptx), hiprtc compiles it at run time, and the test
// doubles compile it as C. So it is plain C, and includes nothing.
//
// A kernel combines `ranks` arrays of `count` elements in rank order. The array
// of rank `rank` is at `own`. The others follow each other from `others`, `stride`
// bytes apart, and lie at the same offset from a 16-byte boundary as `own`.
// dst may be own. The bits are those of internal/reduce: 16-bit floats accumulate
// in float32, a NaN is the canonical one, and -0 is less than +0.

#ifndef KERNEL
#define KERNEL extern "C" __global__
#define KERNEL_NAME(type) reduce_##type
#define HELPER static __device__ inline
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS ((u64)gridDim.x * blockDim.x)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
typedef uint4 vector;
#endif

typedef signed char i8;
typedef unsigned char u8;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

// The values of backend.Reduction.
enum { SUM = 1, PROD, MIN, MAX, AVG };

#define REINTERPRET(name, To, From) \
	HELPER To name(From x) { \
		union { From from; To to; } both = {x}; \
		return both.to; \
	}
REINTERPRET(float_bits, u32, float)
REINTERPRET(bits_float, float, u32)
REINTERPRET(double_bits, u64, double)
REINTERPRET(bits_double, double, u64)

HELPER float canonical_float(float x) { return x != x ? bits_float(0x7fc00000) : x; }
HELPER double canonical_double(double x) { return x != x ? bits_double(0x7ff8000000000000) : x; }

HELPER float widen_bfloat16(u16 x) { return bits_float((u32)x << 16); }
HELPER u16 narrow_bfloat16(float x) {
	u32 bits = float_bits(x);
	return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#ifdef __NVCC__
HELPER float widen_float16(u16 x) {
	float wide;
	asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
	return wide;
}
HELPER u16 round_float16(float x) {
	u16 narrow;
	asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
	return narrow;
}
#else
// Scaling by 2^112 moves the exponent's bias from 15 to 127, for subnormals too.
HELPER float widen_float16(u16 x) {
	u32 sign = (u32)(x & 0x8000) << 16, rest = (u32)(x & 0x7fff) << 13;
	return bits_float(sign | (rest >= 0x0f800000 ? rest | 0x7f800000 : float_bits(bits_float(rest) * 0x1p112f)));
}
// Adding a number 2^13 times larger rounds away the places that float16 lacks.
HELPER u16 round_float16(float x) {
	u32 sign = float_bits(x) >> 16 & 0x8000, size = float_bits(x) & 0x7fffffff;
	if (size >= float_bits(65520.0f))
		return sign | 0x7c00;
	u32 exponent = size >> 23 < 113 ? 113 : size >> 23, larger = (exponent + 13) << 23;
	return sign | (((exponent - 113) << 10) + float_bits(bits_float(size) + bits_float(larger)) - larger);
}
#endif
HELPER u16 narrow_float16(float x) { return x != x ? 0x7e00 : round_float16(x); }

// Integers wrap around, which only unsigned arithmetic does in C.
#define INTEGER_ARITHMETIC(T, Unsigned, Wide) \
	HELPER T fold_##T(int reduction, T a, T b) { \
		switch (reduction) { \
		case PROD: return (T)((Unsigned)a * (Unsigned)b); \
		case MIN: return b < a ? b : a; \
		case MAX: return b > a ? b : a; \
		} \
		return (T)((Unsigned)a + (Unsigned)b); \
	} \
	HELPER T mean_##T(T sum, int ranks) { return (T)((Wide)sum / (Wide)ranks); }
INTEGER_ARITHMETIC(i8, u32, i32)
INTEGER_ARITHMETIC(u8, u32, u32)
INTEGER_ARITHMETIC(i32, u32, i32)
INTEGER_ARITHMETIC(u32, u32, u32)
INTEGER_ARITHMETIC(i64, u64, i64)
INTEGER_ARITHMETIC(u64, u64, u64)

// Equal numbers differ at most in the sign of a zero.
#define FLOAT_ARITHMETIC(T) \
	HELPER T fold_##T(int reduction, T a, T b) { \
		switch (reduction) { \
		case PROD: return a * b; \
		case MIN: return a == b ? bits_##T(T##_bits(a) | T##_bits(b)) : a < b || a != a ? a : b; \
		case MAX: return a == b ? bits_##T(T##_bits(a) & T##_bits(b)) : a > b || a != a ? a : b; \
		} \
		return a + b; \
	} \
	HELPER T mean_##T(T sum, int ranks) { return sum / (T)ranks; }
FLOAT_ARITHMETIC(float)
FLOAT_ARITHMETIC(double)

// Sets the `lanes` elements from `at`, with loads of type Load.
#define REDUCE_AT(at, lanes, Load, T, Sum, widen, narrow) \
	{ \
		union { Load whole; T lane[lanes]; } x; \
		Sum sum[lanes]; \
		x.whole = *(const Load *)((const T *)(rank == 0 ? own : others) + (at)); \
		UNROLLED for (u32 i = 0; i < lanes; i++) sum[i] = widen(x.lane[i]); \
		ROLLED for (int r = 1; r < ranks; r++) { \
			x.whole = *(const Load *)((const T *)(r == rank ? own : others + (r - (r > rank)) * stride) + (at)); \
			if (reduction == PROD) { \
				UNROLLED for (u32 i = 0; i < lanes; i++) sum[i] = fold_##Sum(PROD, sum[i], widen(x.lane[i])); \
			} else if (reduction == MIN) { \
				UNROLLED for (u32 i = 0; i < lanes; i++) sum[i] = fold_##Sum(MIN, sum[i], widen(x.lane[i])); \
			} else if (reduction == MAX) { \
				UNROLLED for (u32 i = 0; i < lanes; i++) sum[i] = fold_##Sum(MAX, sum[i], widen(x.lane[i])); \
			} else { \
				UNROLLED for (u32 i = 0; i < lanes; i++) sum[i] = fold_##Sum(SUM, sum[i], widen(x.lane[i])); \
			} \
		} \
		if (reduction == AVG) { \
			UNROLLED for (u32 i = 0; i < lanes; i++) sum[i] = mean_##Sum(sum[i], ranks); \
		} \
		UNROLLED for (u32 i = 0; i < lanes; i++) x.lane[i] = narrow(sum[i]); \
		T *to = (T *)dst + (at); \
		if (((u64)dst - (u64)own) % sizeof(Load) == 0) { \
			*(Load *)to = x.whole; \
		} else { \
			UNROLLED for (u32 i = 0; i < lanes; i++) to[i] = x.lane[i]; \
		} \
	}

// The body between the first and the last 16-byte boundary goes in vectors.
#define REDUCTION_KERNEL(name, T, Sum, widen, narrow) \
	KERNEL void KERNEL_NAME(name)(char *dst, const char *own, const char *others, u64 stride, u64 count, int ranks, int rank, int reduction) { \
		enum { LANES = 16 / sizeof(T) }; \
		u64 head = -(u64)own % 16 / sizeof(T); \
		head = head < count ? head : count; \
		u64 body = (count - head) / LANES * LANES; \
		ROLLED for (u64 n = THREAD * LANES; n < body; n += THREADS * LANES) \
			REDUCE_AT(head + n, LANES, vector, T, Sum, widen, narrow) \
		ROLLED for (u64 n = THREAD; n < count - body; n += THREADS) \
			REDUCE_AT(n < head ? n : body + n, 1, T, T, Sum, widen, narrow) \
	}

// X(the name of the backend.Type, element, accumulator, widen, narrow)
#define ELEMENT_TYPES(X) \
	X(int8, i8, i8, , ) \
	X(uint8, u8, u8, , ) \
	X(int32, i32, i32, , ) \
	X(uint32, u32, u32, , ) \
	X(int64, i64, i64, , ) \
	X(uint64, u64, u64, , ) \
	X(float16, u16, float, widen_float16, narrow_float16) \
	X(bfloat16, u16, float, widen_bfloat16, narrow_bfloat16) \
	X(float32, float, float, , canonical_float) \
	X(float64, double, double, , canonical_double)

ELEMENT_TYPES(REDUCTION_KERNEL)
