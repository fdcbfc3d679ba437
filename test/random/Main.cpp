// Compares random rules with the interpreter. docs/building.md has the usage.

#include "fusestep/compiler.hpp"
#include "test/random/Generator.h"
#include "test/random/Oracle.h"
#include "test/random/RandomHost.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

namespace fusestep::test {
namespace {

struct Request {
  bool onGpu = false;
  /// The compiled rule is a little off, and each trial must notice.
  bool planted = false;
  /// Takes the place of the generated rules.
  std::string spec;
  /// Otherwise the seed decides whether to do without AVX-512.
  bool limitsIsa = std::getenv("FUSESTEP_MAX_ISA") != nullptr;
};

/// It outlives a child that crashes.
struct Tally {
  uint64_t next;
  uint64_t faults;
  uint64_t illConditioned;
};

/// Adds to `story` what a report of a fault needs.
checker::Outcome runSeed(const Request &request, uint64_t seed,
                         std::string &story) {
  Dice dice(seed);
  std::string spec = generateRule(dice);
  if (!request.spec.empty())
    spec = request.spec;
  story = spec;
  RandomHost host(dice, request.onGpu, spec);
  const auto module = parseSpec(host.addTransforms(spec));
  if (!module)
    throw std::runtime_error("the spec is refused");
  if (request.planted)
    spec.replace(spec.find("%p - %lr"), 2, "%p * 1.0001");
  const checker::Subject subject = {loadRule(spec),
                                    interpreter::Rule(module.get())};

  checker::Case setup;
  setup.hypers = subject.interpreted.hypers;
  setup.options = subject.interpreted.options;
  if (!request.planted && dice.oneIn(3))
    setup.type = dice.pick({FUSESTEP_BF16, FUSESTEP_F16});
  if (dice.oneIn(2))
    setup.format = dice.among(subject.interpreted.formats).first;
  if (const char *isa = dice.oneIn(3) ? "avx2" : ""; !request.limitsIsa) {
    setenv("FUSESTEP_MAX_ISA", isa, /*replace=*/1);
    story += "// FUSESTEP_MAX_ISA=" + std::string(isa) + '\n';
  }
  story += "// weights " +
           std::string(std::array{"f32", "bf16", "f16"}.at(setup.type)) +
           ", state " + setup.format + ", " + host.describe() + '\n';
  return runTrial(subject, setup, std::move(host));
}

void judge(const Request &request, Tally &tally) {
  std::string story;
  std::string fault;
  try {
    const checker::Outcome outcome = runSeed(request, tally.next, story);
    tally.illConditioned += outcome.illConditioned ? 1 : 0;
    fault = outcome.illConditioned ? "" : outcome.fault;
    if (request.planted)
      fault = fault.empty() ? "the planted fault went unnoticed" : "";
  } catch (const std::exception &error) {
    fault = error.what();
  }
  if (fault.empty())
    return;
  ++tally.faults;
  std::cout << "seed " << tally.next << ": " << fault << '\n' << story << '\n';
}

int run(const Request &request, uint64_t first, uint64_t count) {
  // A compiler keeps its kernels for ever, so each batch has a new process.
  constexpr uint64_t batch = 250;
  auto &tally =
      *new (mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Tally{first, 0, 0};
  while (tally.next < first + count) {
    const pid_t child = fork();
    if (child == 0) {
      const uint64_t end = std::min(tally.next + batch, first + count);
      for (; tally.next < end; ++tally.next)
        judge(request, tally);
      _exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child)
      throw std::runtime_error("cannot start a process");
    if (status != 0) {
      ++tally.faults;
      std::cout << "seed " << tally.next++ << ": crashed\n";
    }
    std::cout << tally.next - first << " rules, " << tally.faults << " faults, "
              << tally.illConditioned << " ill-conditioned\n";
  }
  return tally.faults == 0 ? 0 : 1;
}

} // namespace
} // namespace fusestep::test

int main(int argc, char **argv) try {
  const std::string mode = argc == 4 || argc == 5 ? argv[1] : "";
  if (mode != "cpu" && mode != "cuda" && mode != "planted")
    throw std::runtime_error(
        "usage: fusestep-random cpu|cuda|planted FIRST-SEED COUNT [SPEC]");
  fusestep::test::Request request = {mode == "cuda", mode == "planted", ""};
  if (argc == 5 && !std::getline(std::ifstream(argv[4]), request.spec, '\0'))
    throw std::runtime_error("cannot read " + std::string(argv[4]));

  // No kernel is wanted twice.
  setenv("FUSESTEP_CACHE_DIR", "/dev/null", /*replace=*/1);
  for (const char *variable : {"FUSESTEP_CUDA_DRIVER", "FUSESTEP_NVRTC",
                               "FUSESTEP_CUBLAS", "FUSESTEP_CUSOLVER"})
    setenv(variable, FUSESTEP_STANDIN, /*replace=*/1);
  std::cout << std::unitbuf;
  return fusestep::test::run(request, std::stoull(argv[2]),
                             std::stoull(argv[3]));
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 2;
}
