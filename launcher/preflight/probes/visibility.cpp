#include "launcher/preflight/probes/visibility.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <set>

#include "supervisor/base/strings.h"

namespace ddprun::preflight {
namespace {

using Stop = Visibility::Stop;

enum class ListReader {
  cuda,       // the first entry fixes the kind of them all, and a repeat hides every GPU
  rocr,       // kinds may mix, case is ignored, and a repeat ends the list
  each_rank,  // is handed one entry
};

/// One entry of the list, looked up.
struct DeviceEntry {
  Stop stop = Stop::none;
  const Gpu* gpu = nullptr;  // null without a stop: plausible, but there is no telling which
  std::string identity;
};

/// As strtoul reads it: "1gpu" is 1.
DeviceEntry entry_by_index(std::string_view entry, const std::vector<Gpu>& gpus) {
  entry = trim(entry);
  const bool negative = entry.starts_with('-');
  if (negative || entry.starts_with('+')) entry.remove_prefix(1);
  const std::string_view digits = entry.substr(0, entry.find_first_not_of("0123456789"));
  const auto index = to_integer<size_t>(digits);
  if (digits.empty() || (negative && index != 0U)) return {Stop::not_a_device};
  if (!index || *index >= gpus.size()) return {Stop::no_such_device};
  return {Stop::none, &gpus[*index], std::to_string(gpus[*index].index)};
}

DeviceEntry entry_by_uuid(std::string_view entry, const std::vector<Gpu>& gpus) {
  if (!entry.starts_with("GPU-")) return {Stop::not_a_device};
  DeviceEntry found{Stop::no_such_device};
  for (const Gpu& gpu : gpus) {
    if (!gpu.uuid.starts_with(entry)) continue;
    if (found.gpu != nullptr) return {Stop::ambiguous};
    found = {Stop::none, &gpu, std::to_string(gpu.index)};
  }
  const bool some_unread = std::ranges::any_of(gpus, [](const Gpu& g) { return g.uuid.empty(); });
  if (found.gpu == nullptr && some_unread) return {Stop::none, nullptr, std::string(entry)};
  return found;
}

DeviceEntry entry_by_mig_uuid(std::string_view entry, const std::vector<Gpu>& gpus) {
  if (!entry.starts_with("MIG-")) return {Stop::not_a_device};
  for (const Gpu& gpu : gpus) {
    const bool old_form = !gpu.uuid.empty() && entry.substr(4).starts_with(gpu.uuid);
    const auto matches = [&](const std::string& uuid) { return uuid.starts_with(entry); };
    if (old_form || std::ranges::any_of(gpu.mig_uuids, matches)) {
      return {Stop::none, &gpu, std::string(entry)};
    }
  }
  // Listing instances takes rights that a job may lack, so a miss proves nothing.
  if (gpus.empty()) return {Stop::no_such_device};
  return {Stop::none, nullptr, std::string(entry)};
}

/// `kind` is the entry that says whether this is a number or a UUID.
DeviceEntry look_up_entry(std::string_view entry, std::string_view kind,
                          const std::vector<Gpu>& gpus) {
  if (kind.starts_with("GPU-")) return entry_by_uuid(entry, gpus);
  if (kind.starts_with("MIG-")) return entry_by_mig_uuid(entry, gpus);
  return entry_by_index(entry, gpus);
}

DeviceEntry look_up_rocr_entry(std::string_view entry, const std::vector<Gpu>& gpus) {
  std::string text = boost::to_lower_copy(std::string(trim(entry)));
  if (!text.starts_with("gpu-")) return entry_by_index(text, gpus);
  return entry_by_uuid(text.replace(0, 3, "GPU"), gpus);
}

Visibility apply_list(const std::vector<Gpu>& gpus, const std::string& variable,
                      const std::string& value, ListReader reader) {
  Visibility visible{.count = 0, .variable = variable, .value = value};
  std::set<std::string> seen;
  const auto entries = split(value, ',');
  const auto look_up = [&](std::string_view entry) {
    if (reader == ListReader::cuda) return look_up_entry(entry, entries.front(), gpus);
    if (reader == ListReader::rocr) return look_up_rocr_entry(entry, gpus);
    return look_up_entry(trim(entry), trim(entry), gpus);
  };
  for (const std::string_view entry : entries) {
    DeviceEntry found = look_up(entry);
    if (found.stop == Stop::none && reader != ListReader::each_rank &&
        !seen.insert(found.identity).second) {
      if (reader == ListReader::cuda)
        return {0, {}, variable, value, Stop::repeated, std::string(entry)};
      found.stop = Stop::repeated;
    }
    if (found.stop != Stop::none) {
      visible.stop = found.stop;
      visible.stop_entry = entry;
      break;
    }
    ++*visible.count;
    if (found.gpu != nullptr) visible.gpus.push_back(*found.gpu);
  }
  return visible;
}

/// With mixed models, a number in the list is not NVML's number for that GPU.
void follow_cuda_order(const DriverFacts& driver, Visibility& visible) {
  std::vector<Gpu> ordered;
  for (const std::string& bus_id : driver.cuda_bus_ids) {
    const auto gpu = std::ranges::find(driver.gpus, bus_id, &Gpu::bus_id);
    if (bus_id.empty() || gpu == driver.gpus.end()) return;
    ordered.push_back(*gpu);
  }
  if (ordered.size() == visible.gpus.size()) visible.gpus = std::move(ordered);
}

}  // namespace

bool is_in_cuda_order(const DriverFacts& driver, const Environment& environment) {
  const std::string list = lookup(environment, "CUDA_VISIBLE_DEVICES").value_or("");
  // NVML numbers GPUs by bus. CUDA by default puts the fastest first.
  std::set<std::string> models;
  for (const Gpu& gpu : driver.gpus) {
    if (!gpu.name.empty()) models.insert(gpu.name);
  }
  return list.starts_with("GPU-") || lookup(environment, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID" ||
         models.size() <= 1;
}

Visibility resolve_visibility(const DriverFacts& driver, const Environment& environment,
                              bool entry_per_rank) {
  if (!driver.trouble.empty() || driver.left_alone) return {};
  // NVML is there but of no use, and CUDA did not say either.
  if (driver.source == GpuSource::none && driver.nvml_status.value_or(0) < 0) return {};

  Visibility visible{static_cast<int>(driver.gpus.size()), driver.gpus};
  const auto narrow = [&](const std::string& variable, ListReader reader) {
    const auto value = lookup(environment, variable);
    if (!value) return false;
    if (driver.source == GpuSource::cuda) {
      visible.variable = variable;
      visible.value = *value;
    } else {
      visible = apply_list(visible.gpus, variable, *value, reader);
    }
    return true;
  };
  if (driver.source == GpuSource::rocm) {
    const bool runtime_list = narrow("ROCR_VISIBLE_DEVICES", ListReader::rocr);
    if (narrow("HIP_VISIBLE_DEVICES", ListReader::cuda) || runtime_list) return visible;
  }
  narrow("CUDA_VISIBLE_DEVICES", entry_per_rank ? ListReader::each_rank : ListReader::cuda);
  if (driver.source == GpuSource::nvml) follow_cuda_order(driver, visible);
  // No finding must fall on a GPU that the job may not use.
  if (driver.source == GpuSource::nvml && driver.cuda_bus_ids.empty() &&
      !visible.value.starts_with("MIG-") && !is_in_cuda_order(driver, environment))
    visible.gpus.clear();
  if (visible.value.starts_with("MIG-") && driver.cuda_count && !entry_per_rank) {
    visible.count = driver.cuda_count;
  }
  return visible;
}

}  // namespace ddprun::preflight
