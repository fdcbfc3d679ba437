// The shipped rules against their equations, in f64.

#include "Support.h"

namespace fusestep::test {
namespace {

struct Element {
  double p;
  double m = 0, slow = 0, v = 0, peak = 0;
};

/// One step of one element, for the gradient `g` at step `t`.
using Equations = void (*)(Element &x, double g, int t);

constexpr double lr = 0.125;
constexpr int steps = 20;

double ema(double x, double y, double beta) {
  return (beta * x) + ((1 - beta) * y);
}

/// Adam's direction at the default betas and eps.
double adam(Element &x, double g, int t, bool amsgrad = false) {
  x.m = ema(x.m, g, 0.9);
  x.v = ema(x.v, g * g, 0.999);
  x.peak = amsgrad ? std::max(x.peak, x.v) : x.v;
  return x.m / (1 - std::pow(0.9, t)) /
         (std::sqrt(x.peak / (1 - std::pow(0.999, t))) + 1e-8);
}

void adamw(Element &x, double g, int t) {
  x.p = (x.p * (1 - (lr * 0.01))) - (lr * adam(x, g, t));
}

void ademamix(Element &x, double g, int t, double alpha, double beta3) {
  x.slow = ema(x.slow, g, beta3);
  const double fast = adam(x, g, t);
  const double root = std::sqrt(x.v / (1 - std::pow(0.999, t))) + 1e-8;
  x.p -= lr * (fast + (alpha * x.slow / root) + (0.01 * x.p));
}

/// The error of the weights, as a share of the distance that they should
/// travel.
double measureError(Model &model, Equations equations, bool fading = false) {
  const Floats start = model.weights[0].getValues();
  std::vector<Element> elements;
  for (const float weight : start)
    elements.push_back({.p = weight});
  for (int t = 1; t <= steps; ++t) {
    Floats grad = makeNoise(std::ssize(start), 100 + t);
    for (size_t i = 0; i < grad.size(); ++i) {
      grad[i] *= fading && t > 1 ? 0x1p-10F : 1;
      equations(elements[i], grad[i], t);
    }
    model.grads[0].assign(grad);
    model.optimizer.step();
  }
  const Floats end = model.weights[0].getValues();
  double error = 0;
  double distance = 0;
  for (size_t i = 0; i < end.size(); ++i) {
    error = std::hypot(error, end[i] - elements[i].p);
    distance = std::hypot(distance, start[i] - elements[i].p);
  }
  return error / distance;
}

/// Each step rounds to f32 a few times, and the errors add as a random walk.
constexpr double f32Error = 8 * 0x1p-24;

TEST(Reference, AdamW) {
  Model model({.rule = "adamw"}, {{1001}});
  EXPECT_LT(measureError(model, adamw), f32Error);
}

TEST(Reference, AdamWithCoupledDecayAscending) {
  Model model({.rule = "adam"}, {{1001}});
  model.optimizer.setHyper(0, "weight_decay", 0.25);
  model.optimizer.setOption(0, "maximize", 1);
  const auto equations = [](Element &x, double g, int t) {
    x.p -= lr * adam(x, (0.25 * x.p) - g, t);
  };
  EXPECT_LT(measureError(model, equations), f32Error);
}

TEST(Reference, AmsGrad) {
  Model model({.rule = "adam"}, {{1001}});
  model.optimizer.setOption(0, "amsgrad", 1);
  const auto equations = [](Element &x, double g, int t) {
    x.p -= lr * adam(x, g, t, /*amsgrad=*/true);
  };
  // The peak matters only once the second moment falls.
  EXPECT_LT(measureError(model, equations, /*fading=*/true), f32Error);
}

TEST(Reference, SgdWithDampening) {
  Model model({.rule = "sgd"}, {{1001}});
  model.optimizer.setHyper(0, "dampening", 0.25);
  const auto equations = [](Element &x, double g, int t) {
    x.m = t == 1 ? g : (0.5 * x.m) + (0.75 * g);
    x.p -= lr * x.m;
  };
  EXPECT_LT(measureError(model, equations), f32Error);
}

TEST(Reference, SgdWithNesterovMomentum) {
  Model model({.rule = "sgd"}, {{1001}});
  model.optimizer.setOption(0, "nesterov", 1);
  const auto equations = [](Element &x, double g, int) {
    x.m = (0.5 * x.m) + g;
    x.p -= lr * (g + (0.5 * x.m));
  };
  EXPECT_LT(measureError(model, equations), f32Error);
}

TEST(Reference, AdEMAMix) {
  Model model({.rule = "ademamix"}, {{1001}});
  const auto equations = [](Element &x, double g, int t) {
    ademamix(x, g, t, 5, 0.9999);
  };
  EXPECT_LT(measureError(model, equations), f32Error);
}

TEST(Reference, AdEMAMixWithSchedules) {
  Model model({.rule = "ademamix"}, {{1001}});
  model.optimizer.setHyper(0, "t_alpha", 8);
  model.optimizer.setHyper(0, "t_beta3", 15);
  const auto equations = [](Element &x, double g, int t) {
    // The half-life, which goes as 1 / ln(beta), grows linearly.
    const double life = std::lerp(1 / std::log(0.9), 1 / std::log(0.9999),
                                  std::min(t / 15.0, 1.0));
    ademamix(x, g, t, 5 * std::min(t / 8.0, 1.0), std::exp(1 / life));
  };
  EXPECT_LT(measureError(model, equations), f32Error);
}

TEST(Reference, NarrowStateCostsAboutItsOwnPrecision) {
  // Twice the unit roundoff; for dynamic8, twice the widest gap between codes.
  for (const auto &[format, bound] :
       {std::pair("bf16", 0x1p-7), std::pair("f16", 0x1p-10),
        std::pair("dynamic8", 2 * 0.9 / 64)}) {
    Model model({.format = format}, {{1001}});
    const double error = measureError(model, adamw);
    EXPECT_LT(error, bound) << format;
    EXPECT_GT(error, f32Error) << format;
  }
}

TEST(Reference, NarrowWeightsAreRoundedOnceFromF32) {
  for (const fusestep_dtype dtype : {FUSESTEP_BF16, FUSESTEP_F16}) {
    Model narrow({.dtype = dtype}, {{1001}});
    Model wide({}, {{1001}});
    wide.weights[0].assign(narrow.weights[0].getValues());
    wide.grads[0].assign(narrow.grads[0].getValues());
    narrow.optimizer.step();
    wide.optimizer.step();
    EXPECT_TRUE(sameBits(narrow.weights[0].getBytes(),
                         encode(wide.weights[0].getValues(), dtype)));
  }
}

} // namespace
} // namespace fusestep::test
