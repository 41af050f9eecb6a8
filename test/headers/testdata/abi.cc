// Compiles only if our declarations fit the vendor's header. The test defines one of the CHECK_ macros.
#include <cstddef>
#include <cstdint>
#include <type_traits>

// How the C ABI passes a value. We hold handles and addresses as 64-bit integers.
template <class T> constexpr bool is_word = std::is_integral_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>;
template <class T> using pointee = std::remove_cv_t<std::remove_pointer_t<T>>;

template <class Ours, class Theirs> constexpr bool same_value() {
	if constexpr (sizeof(Ours) != sizeof(Theirs) || is_word<Ours> != is_word<Theirs>)
		return false;
	else if constexpr (!std::is_pointer_v<Ours>)
		return true;
	else if constexpr (std::is_void_v<pointee<Ours>> || std::is_function_v<pointee<Ours>>)
		return std::is_pointer_v<Theirs>;
	else
		return std::is_pointer_v<Theirs> && same_value<pointee<Ours>, pointee<Theirs>>();
}

template <class R, class... A> struct ours {
	// Deduction picks the C function out of the C++ overloads that some headers add.
	template <class S, class... B, class = std::enable_if_t<sizeof...(A) == sizeof...(B)>> static constexpr bool fits(S (*)(B...)) {
		return same_value<R, S>() && (same_value<A, B>() && ...);
	}
};
template <class R, class... A> ours<R, A...> signature(R (*)(A...));

#define FUNCTION(result, field, symbol, parameters, arguments) \
	static_assert(decltype(signature((result(*) parameters) nullptr))::fits(&symbol), #symbol);
#define CONSTANT(name, value) static_assert(name == value, #name);
#define FIELD(Ours, Theirs, name) static_assert(offsetof(Ours, name) == offsetof(Theirs, name) && sizeof(Ours::name) == sizeof(Theirs::name));

#if defined(CHECK_CUDA)
#include <cuda.h>

#include "internal/device/cudahip/api.h"
#if CUDA_VERSION >= 13000 // The driver keeps this symbol, and the header has dropped it.
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **, size_t *);
#endif
#define SHARED_CONSTANT(name, cuda, hip, value) CONSTANT(cuda, value)
CUDA_FUNCTIONS(FUNCTION) GPU_CONSTANTS(SHARED_CONSTANT) CUDA_CONSTANTS(CONSTANT)

#elif defined(CHECK_HIP)
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
static_assert(HIP_VERSION_MAJOR >= 6, "gorun takes ROCm 6.0 or later");

#include "internal/device/cudahip/api.h"
#define SHARED_CONSTANT(name, cuda, hip, value) CONSTANT(hip, value)
HIP_FUNCTIONS(FUNCTION) GPU_CONSTANTS(SHARED_CONSTANT) HIP_CONSTANTS(CONSTANT)

#elif defined(CHECK_HIPRTC)
#define __HIP_PLATFORM_AMD__
#include <hip/hiprtc.h>

#include "internal/device/cudahip/api.h"
HIPRTC_FUNCTIONS(FUNCTION)

#elif defined(CHECK_NCCL)
#include <climits>
#include <nccl.h>

#include "plugins/ncclkit/api.h"
NCCL_FUNCTIONS(FUNCTION) NCCL_CONSTANTS(CONSTANT)
FIELD(nccl_config, ncclConfig_t, size) FIELD(nccl_config, ncclConfig_t, magic) FIELD(nccl_config, ncclConfig_t, version)
FIELD(nccl_config, ncclConfig_t, blocking) FIELD(nccl_config, ncclConfig_t, cgaClusterSize)
FIELD(nccl_config, ncclConfig_t, netName) FIELD(nccl_config, ncclConfig_t, commName)
constexpr ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
static_assert(defaults.magic == NCCL_CONFIG_MAGIC && defaults.cgaClusterSize == INT_MIN);

#elif defined(CHECK_CANN)
#include <acl/acl.h>
#include <hccl/hccl.h>

#include "plugins/hccl/api.h"
ACL_FUNCTIONS(FUNCTION) ACL_CONSTANTS(CONSTANT) HCCL_FUNCTIONS(FUNCTION) HCCL_CONSTANTS(CONSTANT)
FIELD(hccl_item, HcclSendRecvItem, sendRecvType) FIELD(hccl_item, HcclSendRecvItem, buf) FIELD(hccl_item, HcclSendRecvItem, count)
FIELD(hccl_item, HcclSendRecvItem, dataType) FIELD(hccl_item, HcclSendRecvItem, remoteRank)
#endif

// The comparison must be able to fail.
static_assert(!ours<int, uint32_t>::fits((int (*)(void *)) nullptr) && !ours<int, int *>::fits((int (*)(size_t *)) nullptr));
