// Finds the torch that an interpreter would import, from files alone.
#pragma once

#include "launcher/preflight/facts/host_facts.h"

namespace ddprun::preflight {

PythonFacts inspect_python(const std::string& interpreter, const Environment& environment);

struct TorchRelease {
  int major = 0;
  int minor = 0;
  auto operator<=>(const TorchRelease&) const = default;
};
/// Read from the files of the torch that `interpreter` would import.
std::optional<TorchRelease> find_torch_release(const std::string& interpreter,
                                               const Environment& environment);

TorchInstall parse_torch_version(std::string_view version_py);

/// The longest list of architectures in the bytes of libtorch_python.so.
std::vector<std::string> find_architectures(std::string_view library);

/// What to hand to dlopen for the NCCL that this torch uses.
std::string nccl_library_of(const PythonFacts& python, const Environment& environment);

}  // namespace ddprun::preflight
