#include "compiler/Check/Storage.h"

#include "interpreter/Step.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace fusestep::checker {
namespace {

using namespace interpreter;

/// Narrow codes share a byte, the first lowest.
uint64_t readCode(const void *codes, unsigned bits, int64_t index) {
  uint64_t word = 0;
  std::memcpy(&word, static_cast<const uint8_t *>(codes) + index * bits / 8,
              (bits + 7) / 8);
  return bits < 8 ? word >> (index * bits % 8) & ((1U << bits) - 1) : word;
}

double toNumber(Real type, uint64_t code) {
  const int top = (1 << type.exponentBits) - 1;
  const uint64_t one = uint64_t{1} << type.fractionBits;
  const int exponent = static_cast<int>(code >> type.fractionBits) & top;
  const uint64_t fraction = code & (one - 1);
  double size = fraction == 0 ? HUGE_VAL : NAN;
  if (exponent != top)
    size = std::ldexp(
        static_cast<double>(exponent == 0 ? fraction : one + fraction),
        std::max(exponent, 1) - top / 2 - type.fractionBits);
  return code >> (type.exponentBits + type.fractionBits) != 0 ? -size : size;
}

/// `x` is of the type.
uint32_t toCode(Real type, double x) {
  const uint32_t sign = uint32_t{x < 0}
                        << (type.exponentBits + type.fractionBits);
  if (!std::isfinite(x))
    return sign + (((1 << type.exponentBits) - 1) << type.fractionBits) +
           (uint32_t{std::isnan(x)} << (type.fractionBits - 1));
  const int least = 2 - (1 << (type.exponentBits - 1));
  const int exponent = x == 0 ? least : std::max(std::ilogb(x), least);
  const auto digits = static_cast<uint32_t>(
      std::ldexp(std::fabs(x), type.fractionBits - exponent));
  return sign + ((exponent - least) << type.fractionBits) + digits;
}

/// Runs one half of a format on flat arrays of elements and of scales. The
/// whole blocks are the rows of one matrix, and a short one is another.
Values convert(const Graph &half, int64_t block, int64_t count,
               const Values &inputs) {
  const int64_t length = block > 0 ? block : count;
  Values results;
  int64_t first = 0;
  for (const Shape shape :
       {Shape{1, count / length, length}, Shape{1, 1, count % length}}) {
    if (shape.size() == 0)
      continue;
    Model model = {{{&half, shape, 0, true, {}}}, {{}}};
    for (const auto &[name, whole] : inputs) {
      const bool scales = name.starts_with("scale");
      Array part(scales ? Shape{1, shape.rows, 1} : shape);
      std::copy_n(&whole.values[scales ? first / length : first],
                  part.values.size(), part.values.begin());
      model.parameters[0].values.emplace(name, std::move(part));
    }
    Values outputs = std::move(step(std::move(model), {Rounding::Single})
                                   .value()
                                   .parameters[0]
                                   .values);
    for (const Output &output : half.outputs) {
      const std::vector<double> &part = outputs[output.name].values;
      std::vector<double> &whole =
          results.try_emplace(output.name, Shape{0}).first->second.values;
      whole.insert(whole.end(), part.begin(), part.end());
    }
    first += shape.size();
  }
  return results;
}

double saturate(const Format &format, double code) {
  return std::trunc(std::fmin(std::fmax(code, 0), (1 << format.bits) - 1));
}

/// The codes and the scales.
Values quantize(const Format &format, bool nonnegative, Array values) {
  const int64_t count = values.shape.size();
  Values fields;
  fields[format.quantize.empty() ? "code" : "value"] = std::move(values);
  if (!format.quantize.empty())
    fields = convert(format.quantize[nonnegative ? 1 : 0], format.block, count,
                     fields);
  for (double &code : fields["code"].values)
    code = format.real ? format.real->round(code) : saturate(format, code);
  return fields;
}

Array dequantize(const Format &format, bool nonnegative, Shape shape,
                 Values fields) {
  Array result(shape);
  if (format.dequantize.empty())
    result.values = std::move(fields["code"].values);
  else
    result.values =
        std::move(convert(format.dequantize[nonnegative ? 1 : 0], format.block,
                          shape.size(), fields)["value"]
                      .values);
  return result;
}

} // namespace

Format getIntegerFormat(unsigned bits) {
  Format format;
  format.bits = bits;
  format.real.reset();
  return format;
}

Format getPlainFormat(fusestep_dtype type) {
  Format format;
  if (type == FUSESTEP_F64)
    format.real = f64;
  else if (type != FUSESTEP_F32)
    format.real = type == FUSESTEP_BF16 ? bf16 : f16;
  format.bits = 1 + format.real->exponentBits + format.real->fractionBits;
  return format;
}

std::vector<uint8_t> encode(const Format &format, const Array &values) {
  const size_t width = format.bits / 8;
  std::vector<uint8_t> bytes(values.values.size() * width);
  for (size_t i = 0; i < values.values.size(); ++i) {
    const uint32_t code =
        toCode(*format.real, format.real->round(values.values[i]));
    std::memcpy(&bytes[i * width], &code, width);
  }
  return bytes;
}

Array decode(const Format &format, bool nonnegative, Shape shape,
             const void *codes, std::span<const void *const> scales) {
  Values fields = {{"code", Array(shape)}};
  int64_t next = 0;
  for (double &value : fields["code"].values) {
    const uint64_t code = readCode(codes, format.bits, next++);
    value =
        format.real ? toNumber(*format.real, code) : static_cast<double>(code);
  }
  for (size_t index = 0; index < scales.size(); ++index)
    fields[nameMember("scale", index)] =
        decode(Format(), false,
               {1, 1, (shape.size() + format.block - 1) / format.block},
               scales[index]);
  return dequantize(format, nonnegative, shape, std::move(fields));
}

Array store(const Format &format, bool nonnegative, Array values) {
  const Shape shape = values.shape;
  return dequantize(format, nonnegative, shape,
                    quantize(format, nonnegative, std::move(values)));
}

Array storeAcross(const Format &format, bool nonnegative, const Array &values) {
  const Values fields = quantize(format, nonnegative, values);
  const Array nearest = dequantize(format, nonnegative, values.shape, fields);
  Array result = nearest;
  for (const double way : {-1, 1}) {
    Values moved = fields;
    for (double &code : moved["code"].values)
      if (!format.real)
        code = saturate(format, code + way);
      else if (std::isfinite(code))
        code += way * format.real->getSpacing(code * way < 0 ? 0.999999 * code
                                                             : code);
    const Array next = dequantize(format, nonnegative, values.shape, moved);
    for (size_t i = 0; i < values.values.size(); ++i)
      if ((next.values[i] - values.values[i]) *
              (values.values[i] - nearest.values[i]) >
          0)
        result.values[i] = next.values[i];
  }
  return result;
}

Array readState(std::span<const fusestep_state> buffers, const Output &output,
                Shape shape, const Format &format) {
  const auto find = [&](const std::string &name, int64_t count, unsigned bits) {
    const auto found = std::ranges::find(buffers, name, &fusestep_state::name);
    if (found != buffers.end() && found->tensor.data &&
        countBytes(found->tensor) == (count * bits + 7) / 8)
      return found->tensor.data;
    throw std::runtime_error("the compiled step has no state '" + name +
                             "' of the expected size");
  };
  if (output.window.empty()) {
    std::vector<const void *> scales;
    scales.reserve(format.scales.size());
    for (const std::string &scale : format.scales)
      scales.push_back(find(output.name + '_' + scale,
                            (shape.size() + format.block - 1) / format.block,
                            32));
    return decode(format, output.nonnegative, shape,
                  find(output.name, shape.size(), format.bits), scales);
  }

  // A window has a plane of bytes for each eight truths, and then planes of
  // bits.
  const bool inBytes = output.age < output.length / 8 * 8;
  const unsigned bits = inBytes ? 8 : 1;
  const std::string plane =
      output.window + (inBytes ? "_" + std::to_string(output.age / 8)
                               : "_bit" + std::to_string(output.age % 8));
  Array truths = decode(getIntegerFormat(bits), false, shape,
                        find(plane, shape.size(), bits));
  for (double &truth : truths.values)
    truth = static_cast<unsigned>(truth) >> (output.age % bits) & 1;
  return truths;
}

int64_t countBytes(const fusestep_tensor &tensor) {
  const int64_t count =
      Shape::of({tensor.shape, static_cast<size_t>(tensor.rank)}).size();
  if (tensor.dtype == FUSESTEP_U8 || tensor.dtype == FUSESTEP_I64)
    return tensor.dtype == FUSESTEP_U8 ? count : 8 * count;
  return count * getPlainFormat(tensor.dtype).bits / 8;
}

} // namespace fusestep::checker
