#include "runtime/core/Dlpack.h"

#include "runtime/core/Error.h"
#include "runtime/core/Tensor.h"

#include <array>

namespace fusestep::runtime {
namespace {

/// As NumPy would call it.
std::string describe(DLDataType type) {
  constexpr auto kinds = std::to_array<std::string_view>(
      {"int", "uint", "float", "handle", "bfloat", "complex", "bool"});
  std::string name =
      type.code < kinds.size()
          ? concat(kinds[type.code], int{type.bits})
          : concat("code ", int{type.code}, " of ", int{type.bits}, " bits");
  return type.lanes == 1 ? name : concat(name, " in ", type.lanes, " lanes");
}

fusestep_dtype convert(DLDataType type) {
  struct Known {
    DLDataTypeCode code;
    fusestep_dtype dtype;
  };
  for (const auto [code, dtype] :
       {Known{kDLFloat, FUSESTEP_F32}, Known{kDLBfloat, FUSESTEP_BF16},
        Known{kDLFloat, FUSESTEP_F16}, Known{kDLUInt, FUSESTEP_U8},
        Known{kDLInt, FUSESTEP_I64}, Known{kDLFloat, FUSESTEP_F64}})
    if (type.code == code && type.bits == 8 * getSize(dtype) && type.lanes == 1)
      return dtype;
  throw Error(FUSESTEP_UNSUPPORTED, "the DLPack type ", describe(type),
              " is not supported");
}

fusestep_device convert(DLDevice device) {
  switch (device.device_type) {
  case kDLCPU:
  case kDLCUDAHost:
    return {};
  case kDLCUDA:
  case kDLCUDAManaged:
    return {FUSESTEP_CUDA, device.device_id};
  default:
    throw Error(FUSESTEP_UNSUPPORTED, "the DLPack device type ",
                static_cast<int>(device.device_type),
                " is not supported; expected the CPU or CUDA");
  }
}

} // namespace

fusestep_tensor fromDlpack(const DLTensor &source) {
  if (source.ndim < 0 || (source.ndim > 0 && !source.shape))
    refuse("the DLPack tensor has no shape");
  auto *base = static_cast<std::byte *>(source.data);
  return {base ? base + source.byte_offset : nullptr,
          convert(source.dtype),
          source.ndim,
          source.shape,
          source.strides,
          convert(source.device)};
}

} // namespace fusestep::runtime
