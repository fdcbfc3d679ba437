// The `fusestep` command.

#include "fusestep/compiler.h"
#include "support/Suggest.h"

#include <getopt.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr std::string_view usage = R"(usage: fusestep list
       fusestep compile RULE [flags]
       fusestep explain RULE [flags]
       fusestep check RULE [flags]

list     Print the shipped rules.
compile  Print a rule's plan or code.
explain  Print a rule's buffers, phases, bytes moved and bytes of state.
check    Run a rule beside an f64 interpreter, and time it against the stream.

RULE is a shipped name or a spec file. The Python package's command also takes
FILE.py or FILE.py:NAME, for a function under @fusestep.rule.

flags:
  --dtype=TYPE           Weights and gradients: f32 (default), bf16 or f16
  --grad-dtype=TYPE      Gradients, where they differ
  --copy-dtype=TYPE      Also write a copy of the new weights in this type
  --state-format=LIST    FORMAT for all state, STATE=FORMAT for one; with commas.
                         Formats: f32 (default), bf16, f16, mulaw8,
                         dynamic8, fp8, mulaw4
  --option=NAME[=VALUE]  Set one of the rule's options; may be repeated
  --axes=N               The weight's number of axes, for rules that ask (2)
  --trait=NAME=VALUE     Set another trait of the weight (1); may be repeated
  --rounding=MODE        nearest (default) or stochastic
  --master-weights=KIND  f32 or split, for 16-bit weights
  --clip, --unscale      Limit the gradients' norm; divide them by a loss scale
  --sharded=LIST         The axes that ranks divide: matrices, rows, columns
  --target=TARGET        cpu (default) or cuda
  --arch=ARCH            cpu: native (default), avx512, avx2, neon, or an LLVM name
                         cuda: sm_80 (default), sm_90, ...
  --emit=WHAT            plan (default) or mlir; cpu: vector, llvm, asm or object;
                         cuda: cuda, or through NVRTC ptx, cubin or resources;
                         or bundle, for the runtime alone: repeat a flag to cover
                         several values, as in --arch=avx2 --arch=sm_80
  -o FILE                Write to FILE instead of standard output
  -h, --help, --version

check takes --option, and --dtype or --state-format to run only that case. Also:
  --hyper=NAME=VALUE     Set a hyperparameter, with commas for a tuple; may be repeated
  --no-timing            Leave out the speed
)";

constexpr int failed = 1;
constexpr int misused = 2;

struct Arguments {
  std::vector<std::string> words;
  std::vector<std::string> settings;
  std::string output = "-";
};

int complain(int status, const std::string &message) {
  // A spec's diagnostic begins with its own place, where editors look for it.
  if (message.find(": error: ") == std::string::npos)
    std::cerr << "fusestep: ";
  const bool lost = status == misused && !message.ends_with('?');
  std::cerr << message << (lost ? "; see fusestep --help\n" : "\n");
  return status;
}

void append(void *text, const char *data, size_t size) {
  static_cast<std::string *>(text)->append(data, size);
}

void show(void * /*context*/, const char *data, size_t size) {
  std::cout << std::string_view(data, size) << std::flush;
}

int write(const std::string &text, const std::string &path) {
  std::ofstream file;
  if (path != "-")
    file.open(path, std::ios::binary);
  if (!((path == "-" ? std::cout : file) << text << std::flush))
    return complain(failed,
                    "cannot write '" + path + "': " + std::strerror(errno));
  return 0;
}

int run(Arguments arguments) {
  auto &[words, settings, output] = arguments;
  if (words.empty())
    return complain(misused,
                    "expected a command: list, compile, explain or check");
  const std::string &command = words.front();
  std::string text;
  fusestep_status status = FUSESTEP_OK;

  if (command == "list") {
    if (words.size() != 1 || !settings.empty())
      return complain(misused, "'list' takes no arguments");
    status = fusestep_list_rules(append, &text);
  } else if (command == "compile" || command == "explain" ||
             command == "check") {
    if (words.size() != 2)
      return complain(misused, "'" + command + "' takes one rule");
    std::vector<const char *> list;
    for (const std::string &setting : settings) {
      if (command == "explain" && setting.starts_with("emit="))
        return complain(misused, "'explain' does not take --emit");
      list.push_back(setting.c_str());
    }
    if (command == "explain")
      list.push_back("emit=explain");
    list.push_back(nullptr);
    if (command != "check")
      status = fusestep_compile(words[1].c_str(), list.data(), append, &text);
    else if (output == "-")
      status = fusestep_check(words[1].c_str(), list.data(), show, nullptr);
    else
      return complain(misused, "'check' does not take -o");
  } else {
    return complain(misused, "unknown command '" + command + "'" +
                                 fusestep::suggest(
                                     command, std::array{"list", "compile",
                                                         "explain", "check"}));
  }
  return status == FUSESTEP_OK ? write(text, output)
                               : complain(failed, fusestep_last_error());
}

/// `word` is the argument that getopt_long has just refused.
std::string suggestFlag(std::string_view word, std::span<const option> flags) {
  if (!word.starts_with("--"))
    return "";
  return fusestep::suggest(word.substr(0, word.find('=')).substr(2),
                           flags.first(flags.size() - 1), &option::name, "--");
}

} // namespace

int main(int argc, char **argv) {
  constexpr int setting = 0;
  constexpr auto flags = std::to_array<option>({
      {"dtype", required_argument, nullptr, setting},
      {"grad-dtype", required_argument, nullptr, setting},
      {"copy-dtype", required_argument, nullptr, setting},
      {"state-format", required_argument, nullptr, setting},
      {"option", required_argument, nullptr, setting},
      {"axes", required_argument, nullptr, setting},
      {"trait", required_argument, nullptr, setting},
      {"rounding", required_argument, nullptr, setting},
      {"master-weights", required_argument, nullptr, setting},
      {"clip", no_argument, nullptr, setting},
      {"unscale", no_argument, nullptr, setting},
      {"sharded", required_argument, nullptr, setting},
      {"target", required_argument, nullptr, setting},
      {"arch", required_argument, nullptr, setting},
      {"emit", required_argument, nullptr, setting},
      {"hyper", required_argument, nullptr, setting},
      {"no-timing", no_argument, nullptr, setting},
      {"help", no_argument, nullptr, 'h'},
      {"version", no_argument, nullptr, 'v'},
      {},
  });
  Arguments arguments;
  int index = 0;
  for (int flag = 0;
       (flag = getopt_long(argc, argv, "ho:", flags.data(), &index)) != -1;) {
    switch (flag) {
    case setting:
      arguments.settings.push_back(flags.at(index).name +
                                   (optarg ? "=" + std::string(optarg) : ""));
      break;
    case 'o':
      arguments.output = optarg;
      break;
    case 'h':
      return write(std::string(usage), "-");
    case 'v':
      return write("fusestep " FUSESTEP_VERSION "\n", "-");
    default:
      return complain(misused, "cannot read the flags" +
                                   suggestFlag(argv[optind - 1], flags));
    }
  }
  arguments.words.assign(argv + optind, argv + argc);
  return run(std::move(arguments));
}
