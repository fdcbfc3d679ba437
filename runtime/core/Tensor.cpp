#include "runtime/core/Tensor.h"

#include "runtime/core/Error.h"

#include <algorithm>
#include <array>

namespace fusestep::runtime {
namespace {

struct DtypeInfo {
  std::string_view name;
  int64_t size;
};

constexpr auto dtypes = std::to_array<DtypeInfo>(
    {{"f32", 4}, {"bf16", 2}, {"f16", 2}, {"ui8", 1}, {"i64", 8}, {"f64", 8}});

/// Keeps every byte offset well inside 64 bits.
constexpr int64_t maxElements = int64_t{1} << 52;

} // namespace

std::string formatShape(const Shape &shape) { return "[" + join(shape) + "]"; }

std::string formatDevice(fusestep_device device) {
  return device.kind == FUSESTEP_CPU ? "the CPU" : concat("GPU ", device.index);
}

std::string_view getName(fusestep_dtype dtype) { return dtypes.at(dtype).name; }

int64_t getSize(fusestep_dtype dtype) { return dtypes[dtype].size; }

fusestep_dtype parseDtype(std::string_view name) {
  const auto *found = std::ranges::find(dtypes, name, &DtypeInfo::name);
  if (found == dtypes.end())
    refuse("unknown type '", name, "'");
  return static_cast<fusestep_dtype>(found - dtypes.begin());
}

Tensor::Tensor(fusestep_dtype dtype, const Shape &shape)
    : dtype(dtype), shape(shape), strides(shape.size()) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = elements;
    if (shape[axis] < 0 ||
        __builtin_mul_overflow(elements, shape[axis], &elements) ||
        elements > maxElements)
      refuse("the shape ", formatShape(shape), " is impossible");
  }
}

Tensor::Tensor(const fusestep_tensor &descriptor) {
  const int32_t rank = descriptor.rank;
  if (static_cast<size_t>(descriptor.dtype) >= dtypes.size())
    refuse("unknown type number ", static_cast<int>(descriptor.dtype));
  if (rank < 0 || rank > maxRank || (rank > 0 && !descriptor.shape))
    refuse("expected a shape of 0 to ", maxRank, " axes");
  *this = Tensor(descriptor.dtype,
                 Shape(descriptor.shape, descriptor.shape + rank));
  device = descriptor.device;
  if (device.kind == FUSESTEP_CPU
          ? device.index != 0
          : device.kind != FUSESTEP_CUDA || device.index < 0)
    refuse("unknown device: kind ", static_cast<int>(device.kind), ", index ",
           device.index);
  if (!descriptor.strides || elements == 0)
    return;
  // The stride of an axis of length 1 means nothing, so it stays row-major.
  for (int32_t axis = 0; axis < rank; ++axis) {
    const int64_t stride = descriptor.strides[axis];
    if (shape[axis] == 1 || strides[axis] == stride)
      continue;
    if (stride > maxElements / shape[axis] ||
        stride < -maxElements / shape[axis])
      refuse("the stride ", stride, " is impossible");
    strides[axis] = stride;
    contiguous = false;
  }
}

bool Tensor::hasLayout(const fusestep_tensor &descriptor) const {
  if (descriptor.dtype != dtype || descriptor.device != device ||
      descriptor.rank != std::ssize(shape) ||
      (descriptor.rank > 0 && !descriptor.shape) ||
      (!descriptor.strides && !contiguous))
    return false;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (descriptor.shape[axis] != shape[axis] ||
        (descriptor.strides && shape[axis] > 1 &&
         descriptor.strides[axis] != strides[axis]))
      return false;
  return true;
}

void Tensor::setData(void *address) {
  if (!address && elements > 0)
    refuse("the data pointer is null");
  // CPU kernels take any address. A GPU's do not, and a count is read directly.
  if ((device.kind != FUSESTEP_CPU || dtype == FUSESTEP_I64) &&
      (reinterpret_cast<uintptr_t>(address) & (getSize(dtype) - 1)) != 0)
    refuse("the data pointer is not aligned for ", getName(dtype));
  data = static_cast<std::byte *>(address);
}

fusestep_tensor Tensor::describe() const {
  return {data,
          dtype,
          static_cast<int32_t>(shape.size()),
          shape.data(),
          contiguous ? nullptr : strides.data(),
          device};
}

std::string Tensor::formatType() const {
  return concat(getName(dtype), ' ', formatShape(shape));
}

bool Tensor::isDisjoint() const {
  if (contiguous)
    return true;
  boost::container::small_vector<std::pair<int64_t, int64_t>, 4> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] > 1)
      axes.emplace_back(std::abs(strides[axis]), shape[axis]);
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto &[stride, length] : axes) {
    if (stride <= reach)
      return false;
    reach += stride * (length - 1);
  }
  return true;
}

bool Tensor::isDense() const {
  const auto [first, last] = getBounds();
  return first == data && last - first == elements * getSize(dtype) &&
         isDisjoint();
}

bool Tensor::hasOrderOf(const Tensor &other) const {
  return shape == other.shape && strides == other.strides;
}

std::pair<std::byte *, std::byte *> Tensor::getBounds() const {
  if (elements == 0)
    return {data, data};
  int64_t below = 0;
  int64_t above = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    (strides[axis] < 0 ? below : above) += strides[axis] * (shape[axis] - 1);
  return {data + (below * getSize(dtype)), data + (above * getSize(dtype))};
}

} // namespace fusestep::runtime
