// Reductions for the doubles.
#include <math.h>
#include <string.h>

#include "fabric.h"

size_t element_size(element type) {
	static const size_t sizes[] = {[I8] = 1, [U8] = 1, [I32] = 4, [U32] = 4, [I64] = 8, [U64] = 8, [F16] = 2, [BF16] = 2, [F32] = 4, [F64] = 8};
	return sizes[type];
}

static float from_f16(uint16_t h) {
	int exponent = h >> 10 & 31, fraction = h & 1023;
	float x = exponent == 31 ? (fraction ? NAN : INFINITY) : exponent ? ldexpf(fraction + 1024, exponent - 25) : ldexpf(fraction, -24);
	return h >> 15 ? -x : x;
}

static uint16_t to_f16(float x) {
	uint16_t sign = signbit(x) ? 0x8000 : 0;
	if (isnan(x))
		return 0x7e00;
	if ((x = fabsf(x)) >= 65520)
		return sign | 0x7c00;
	int exponent = x < 0x1p-14f ? -14 : ilogbf(x);
	return sign | (((exponent + 14) << 10) + (int)rintf(ldexpf(x, 10 - exponent)));
}

static float from_bf16(uint16_t h) {
	uint32_t bits = (uint32_t)h << 16;
	float x;
	memcpy(&x, &bits, sizeof x);
	return x;
}

static uint16_t to_bf16(float x) {
	uint32_t bits;
	memcpy(&bits, &x, sizeof x);
	return isnan(x) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#define SAME(x) (x)

#define REDUCE_INTEGERS(T) \
	for (size_t i = 0; i < count; i++) { \
		T total = ((const T *)arrays)[i]; \
		for (int r = 1; r < ranks; r++) { \
			T x = ((const T *)arrays)[r * count + i]; \
			total = op == PROD ? (T)((uint64_t)total * (uint64_t)x) : op == MAX ? (x > total ? x : total) \
			      : op == MIN ? (x < total ? x : total) : (T)((uint64_t)total + (uint64_t)x); \
		} \
		((T *)dst)[i] = op == AVG ? total / (T)ranks : total; \
	} \
	return

// Each step rounds to the element type, as a ring does.
#define REDUCE_FLOATS(T, Wide, widen, narrow) \
	for (size_t i = 0; i < count; i++) { \
		Wide total = 0; \
		for (int r = 0; r < ranks; r++) { \
			Wide x = widen(((const T *)arrays)[r * count + i]); \
			if (op == AVG) \
				x = widen(narrow(x * widen(narrow((Wide)1 / ranks)))); \
			total = r == 0 ? x : op == PROD ? total * x : op == MAX ? (x > total ? x : total) : op == MIN ? (x < total ? x : total) : total + x; \
			total = widen(narrow(total)); \
		} \
		((T *)dst)[i] = narrow(total); \
	} \
	return

void reduce_arrays(element type, reduction op, void *dst, const void *arrays, size_t count, int ranks) {
	switch (type) {
	case I8: REDUCE_INTEGERS(int8_t);
	case U8: REDUCE_INTEGERS(uint8_t);
	case I32: REDUCE_INTEGERS(int32_t);
	case U32: REDUCE_INTEGERS(uint32_t);
	case I64: REDUCE_INTEGERS(int64_t);
	case U64: REDUCE_INTEGERS(uint64_t);
	case F16: REDUCE_FLOATS(uint16_t, float, from_f16, to_f16);
	case BF16: REDUCE_FLOATS(uint16_t, float, from_bf16, to_bf16);
	case F32: REDUCE_FLOATS(float, float, SAME, SAME);
	case F64: REDUCE_FLOATS(double, double, SAME, SAME);
	case NO_TYPE: sim_fault("a reduction without a type");
	}
}
