#include "HostCompiler.h"

#include "Asan.h"
#include "Shim.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

namespace standin {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

Strings getFlags() {
  // Optimizing would take longer than it saves, and would drop accesses.
  Strings flags{
      "-O0", "-std=c++20", "-ffp-contract=off", "-fno-math-errno",
      "-fno-strict-aliasing", "-fno-exceptions", "-nostdinc", "-w", "-fPIC",
      "-fvisibility=hidden", "-shared", "-nostdlib++", "-fuse-ld=lld",
      "-fsanitize=address,alignment,array-bounds", "-fno-sanitize-link-runtime",
      // Locals must stay on the fiber's stack.
      "-fsanitize-address-use-after-return=never",
      // The sanitizer calls Access.cpp, which also knows whose memory is whose.
      "-fsanitize-address-outline-instrumentation", "-mllvm",
      "-asan-memory-access-callback-prefix=standin_hook_"};
  // Only the red zones round locals and tables need the sanitizer's runtime.
  if (!hasAsan())
    flags.insert(flags.end(),
                 {"-mllvm", "-asan-stack=0", "-mllvm", "-asan-globals=0",
                  "-mllvm", "-asan-constructor-kind=none"});
  return flags;
}

std::string getOwnPath() {
  Dl_info info{};
  dladdr(reinterpret_cast<void *>(&getOwnPath), &info);
  return info.dli_fname;
}

bool runCommand(Strings command, const fs::path &log) {
  std::vector<char *> arguments, environment;
  for (std::string &argument : command)
    arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  // A preloaded sanitizer would only slow the compiler.
  for (char **entry = environ; *entry; ++entry)
    if (!std::string_view(*entry).starts_with("LD_PRELOAD="))
      environment.push_back(*entry);
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr,
                                arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  return error == 0 &&
         TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

/// The alignment sanitizer misses copies of whole structs, which is what vector
/// accesses are. In LLVM's IR each is a memcpy that states its alignments.
void checkStructCopies(const fs::path &from, const fs::path &to) {
  std::ifstream in(from);
  std::ofstream out(to);
  const std::string marker = "ptr align ";
  for (std::string line; std::getline(in, line); out << line << '\n') {
    if (!line.starts_with("  call void @llvm.mem"))
      continue;
    for (size_t at = 0; (at = line.find(marker, at)) != std::string::npos;) {
      at += marker.size();
      std::string alignment, pointer;
      std::istringstream(line.substr(at)) >> alignment >> pointer;
      if (pointer.starts_with('%'))
        out << "  call void @standin_hook_aligned(ptr " << pointer << " i64 "
            << alignment << ")\n";
    }
  }
  out << "declare void @standin_hook_aligned(ptr, i64)\n";
}

/// Makes module.so from module.cpp.
bool build(const Strings &compiler, const fs::path &folder) {
  const auto runWith = [&](const Strings &more) {
    Strings command = compiler;
    command.insert(command.end(), more.begin(), more.end());
    return runCommand(std::move(command), folder / "log");
  };
  if (!runWith({"-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes",
                folder / "module.cpp", "-o", folder / "plain.ll"}))
    return false;
  checkStructCopies(folder / "plain.ll", folder / "checked.ll");
  return runWith(
      {folder / "checked.ll", getOwnPath(), "-lm", "-o", folder / "module.so"});
}

} // namespace

Compiled compileForHost(const std::string &source) {
  const std::string text = shim + source;
  Strings command = getFlags();
  command.insert(command.begin(), FUSESTEP_STANDIN_CLANG);
  // A change to this file may change what it builds.
  std::string key = text + __TIMESTAMP__;
  for (const std::string &argument : command)
    key += '\0' + argument;

  const char *chosen = std::getenv("FUSESTEP_STANDIN_CACHE");
  const fs::path cache = chosen ? chosen : FUSESTEP_STANDIN_CACHE;
  const fs::path library =
      cache / (std::to_string(std::hash<std::string>()(key)) + ".so");
  std::error_code error;
  if (fs::exists(library, error))
    return {library, ""};

  // Built apart and then renamed, since processes share the cache.
  fs::create_directories(cache, error);
  std::string pattern = cache / "building-XXXXXX";
  if (!mkdtemp(pattern.data()))
    return {"", "cannot write in " + cache.string()};
  const fs::path scratch = pattern;
  std::ofstream(scratch / "module.cpp") << text;
  Compiled compiled;
  if (build(command, scratch)) {
    fs::rename(scratch / "module.so", library, error);
    compiled.library = library;
  } else {
    std::getline(std::ifstream(scratch / "log"), compiled.log, '\0');
    compiled.log += command.front() + " failed";
  }
  fs::remove_all(scratch, error);
  return compiled;
}

} // namespace standin
