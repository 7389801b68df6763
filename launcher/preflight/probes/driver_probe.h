// Lists the GPUs: NVIDIA's through its libraries, AMD's through sysfs.
#pragma once

#include "launcher/preflight/facts/gpu_facts.h"
#include "launcher/preflight/probes/probe_child.h"

namespace ddprun::preflight {

/// CUDA is slow to start, and under HAMi takes a lock that other tenants wait for.
enum class CudaUse { never, if_nvml_cannot_tell, always };

/// A caller that must have the list asks for no more, since any call can hang or crash.
enum class GpuDetail { identity, all, load };

/// Asks the NVIDIA driver in a child, which works while the caller does something else.
class DriverProbe {
 public:
  DriverProbe(const Environment& environment, CudaUse cuda_use, GpuDetail detail = GpuDetail::all);

  /// Waits `per_call` for each call into the driver, and three times that for them all. The
  /// driver's start may take `start_up` besides.
  DriverFacts finish(Clock::duration per_call, const Say& say, Clock::duration start_up = {});

 private:
  ProbeChild child_;
};

/// The AMD GPUs that this process may open. `root` goes in front of /sys and /dev.
std::vector<Gpu> read_rocm_gpus(const std::string& root = "");

/// Whether the PCI bus has an NVIDIA GPU, with or without a driver.
bool has_nvidia_hardware(const std::string& root = "");

}  // namespace ddprun::preflight
