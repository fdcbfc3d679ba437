#include "python/native/Libtorch.h"

#include <string>

namespace fusestep::python {

const Libtorch *Libtorch::get(PyObject *tensorClass) {
  // The GIL guards these. A static's own guard could deadlock with it.
  static Libtorch torch;
  static const Libtorch *found = nullptr;
  if (!found && torch.findFunctions() && torch.findHandle(tensorClass))
    found = &torch;
  return found;
}

bool Libtorch::findFunctions() {
  const auto find = []<typename Function>(Function &function,
                                          std::string name) {
    name.insert(0, "aoti_torch_");
    function = reinterpret_cast<Function>(findInTorch(name.c_str()));
    return function != nullptr;
  };
  const auto ask = [&](int32_t &number, const char *name) {
    int32_t (*function)() = nullptr;
    if (find(function, name))
      number = function();
    return function != nullptr;
  };
  // Only this is outside the stable ABI, and it is optional.
  bump = reinterpret_cast<decltype(bump)>(
      findInTorch("_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"));
  return find(getLayout, "get_layout") && find(getDtype, "get_dtype") &&
         find(getDeviceType, "get_device_type") &&
         find(getDeviceIndex, "get_device_index") && find(getRank, "get_dim") &&
         find(getShape, "get_sizes") && find(getStrides, "get_strides") &&
         find(getData, "get_data_ptr") && ask(strided, "layout_strided") &&
         ask(cpu, "device_type_cpu") && ask(cuda, "device_type_cuda") &&
         ask(dtypes[0], "dtype_float32") && ask(dtypes[1], "dtype_bfloat16") &&
         ask(dtypes[2], "dtype_float16") && ask(dtypes[3], "dtype_uint8") &&
         ask(dtypes[4], "dtype_int64") && ask(dtypes[5], "dtype_float64");
}

/// A Python tensor holds its record's address, which it also shows as `_cdata`,
/// in one of its first two fields.
bool Libtorch::findHandle(PyObject *tensorClass) {
  const Object sample = own(PyObject_CallNoArgs(tensorClass));
  const Object address(PyObject_GetAttrString(sample.get(), "_cdata"));
  const void *record = address ? PyLong_AsVoidPtr(address.get()) : nullptr;
  PyErr_Clear();
  constexpr size_t first = sizeof(PyObject) / sizeof(void *);
  for (const size_t word : {first, first + 1})
    if (record && reinterpret_cast<Handle>(sample.get())[word] == record) {
      handleWord = word;
      return true;
    }
  return false;
}

bool Libtorch::bumpVersion(Handle tensor) const {
  try {
    if (bump)
      bump(tensor);
    return bump != nullptr;
  } catch (const std::exception &) {
    // A tensor made in inference mode has no version.
    return false;
  }
}

} // namespace fusestep::python
