// test/python/test_arrays.py has tensors from real libraries.

#include "Support.h"

#include "fusestep/dlpack.hpp"

namespace fusestep::test {
namespace {

struct Dlpack : testing::Test {
  Floats values = {1, 2, 3, 4, 5};
  int64_t length = 2, stride = 2;
  DLTensor source = {values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1},
                     &length,       &stride,     4};
};

TEST_F(Dlpack, AnOffsetAndStridesChooseTheElements) {
  Floats grad = {1, 1};
  Optimizer optimizer(loadRule("sgd"));
  optimizer.setHyper(optimizer.addGroup(), "lr", 0.5);
  optimizer.addParam(0, fromDlpack(source));
  source = {grad.data(), {kDLCUDAHost, 1}, 1, source.dtype,
            &length,     nullptr,          0};
  optimizer.bind(0, "grad", fromDlpack(source));
  optimizer.step();
  EXPECT_EQ(values, (Floats{1, 1.5, 3, 3.5, 5}));
}

TEST_F(Dlpack, AGpuKeepsItsNumber) {
  for (const DLDeviceType type : {kDLCUDA, kDLCUDAManaged}) {
    source.device = {type, 3};
    const fusestep_device device = fromDlpack(source).describe().device;
    EXPECT_EQ(device.kind, FUSESTEP_CUDA);
    EXPECT_EQ(device.index, 3);
  }
}

TEST_F(Dlpack, WhatHasNoCounterpartIsRefused) {
  const auto convert = [&] { fromDlpack(source); };
  source.device.device_type = kDLMetal;
  EXPECT_TRUE(fails(convert, "device type 8", FUSESTEP_UNSUPPORTED));
  source.dtype.lanes = 4;
  EXPECT_TRUE(fails(convert, "float32 in 4 lanes", FUSESTEP_UNSUPPORTED));
  source.dtype = {10, 8, 1};
  EXPECT_TRUE(fails(convert, "code 10 of 8 bits", FUSESTEP_UNSUPPORTED));
  source.shape = nullptr;
  EXPECT_TRUE(fails(convert, "has no shape"));
}

} // namespace
} // namespace fusestep::test
