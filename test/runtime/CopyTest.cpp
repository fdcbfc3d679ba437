// The 16-bit copy of the new weights.

#include "Support.h"

namespace fusestep::test {
namespace {

using Copy = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, Copy, testing::ValuesIn(getSampleVariants()));

TEST_P(Copy, IsTheNewWeightRoundedAndChangesNothingElse) {
  const fusestep_dtype weightType = GetParam().dtype;
  for (const fusestep_dtype dtype : {FUSESTEP_BF16, FUSESTEP_F16}) {
    if (weightType != FUSESTEP_F32 && weightType != dtype)
      continue;
    Model model(GetParam(), {{525}});
    Model plain(GetParam(), {{525}});
    Buffer copy(dtype, {525});
    model.optimizer.bind(0, "copy", copy.view());
    model.train(2);
    plain.train(2);
    EXPECT_TRUE(
        sameBits(copy.getBytes(), encode(model.weights[0].getValues(), dtype)));
    EXPECT_TRUE(sameBits(model.getBytes(), plain.getBytes()));
  }
}

/// The copy that a step makes when the new weights are `values`.
Floats copyOf(const Floats &values, fusestep_dtype dtype) {
  Optimizer optimizer(loadSpec(
      "optim.rule @take(%p: param, %g: grad) { optim.update %p = %g }"));
  Buffer grad = Buffer::holding(values);
  Buffer weight(FUSESTEP_F32, grad.shape);
  Buffer copy(dtype, grad.shape);
  optimizer.addParam(optimizer.addGroup(), weight.view());
  optimizer.bind(0, "grad", grad.view());
  optimizer.bind(0, "copy", copy.view());
  optimizer.step();
  return copy.getValues();
}

TEST(CopyRounding, BreaksTiesToEvenAndKeepsTheExtremes) {
  EXPECT_EQ(copyOf({0x1.01p0, 0x1.03p0, 0x1.010002p0, 0x1.ffp127, 0x1p-133},
                   FUSESTEP_BF16),
            (Floats{1, 0x1.04p0, 0x1.02p0, INFINITY, 0x1p-133}));
  EXPECT_EQ(copyOf({0x1.002p0, 0x1.006p0, 65519, 65520, 0x1p-24}, FUSESTEP_F16),
            (Floats{1, 0x1.008p0, 65504, INFINITY, 0x1p-24}));
}

TEST(CopyRounding, KeepsNaNWhateverItsPayload) {
  for (const fusestep_dtype dtype : {FUSESTEP_BF16, FUSESTEP_F16})
    for (const uint32_t bits : {0x7F800001U, 0x7FFFFFFFU, 0xFFFFFFFFU})
      EXPECT_TRUE(std::isnan(copyOf({std::bit_cast<float>(bits)}, dtype)[0]))
          << bits;
}

TEST(CopyBinding, ComesAndGoesBetweenSteps) {
  Model model({}, {{5}});
  Buffer copy(FUSESTEP_BF16, {5});
  model.train(1);
  model.optimizer.bind(0, "copy", copy.view());
  model.train(1);
  const Bytes expected = encode(model.weights[0].getValues(), FUSESTEP_BF16);
  model.optimizer.unbind(0, "copy");
  model.train(1);
  EXPECT_TRUE(sameBits(copy.getBytes(), expected));
}

} // namespace
} // namespace fusestep::test
