#include "supervisor/diagnosis/catalogue/catalogue.h"

#include "supervisor/diagnosis/model/signals.h"

namespace ddprun {

const Catalogue& built_in_catalogue() {
  static const Catalogue catalogue({host_causes(), gpu_causes(), signal_causes(), peer_causes(),
                                    startup_causes(), general_causes(), check_causes()});
  return catalogue;
}

const Cause* find_cause(std::string_view id) {
  for (const CauseGroup& group : built_in_catalogue().groups()) {
    for (const Cause& cause : group.causes) {
      if (cause.id == id) return &cause;
    }
  }
  return nullptr;
}

const Cause& cause_of_signal(int signal) {
  switch (signal) {
    case kSigInt:
      return *find_cause("interrupted");
    case kSigHup:
      return *find_cause("terminal-hangup");
    case kSigIll:
      return *find_cause("illegal-instruction");
    case kSigAbrt:
    case kSigTrap:
    case kSigSys:
      return *find_cause("abort");
    case kSigBus:
      return *find_cause("unexplained-sigbus");
    case kSigFpe:
      return *find_cause("arithmetic-fault");
    case kSigKill:
      return *find_cause("unexplained-sigkill");
    case kSigSegv:
      return *find_cause("segfault");
    case kSigPipe:
    case kSigXfsz:
      return *find_cause("unknown");
    default:
      return *find_cause("killed-externally");
  }
}

bool lists_id(std::string_view ids, std::string_view id) {
  while (!ids.empty()) {
    const std::string_view first = ids.substr(0, ids.find(' '));
    if (first == id) return true;
    ids.remove_prefix(std::min(ids.size(), first.size() + 1));
  }
  return false;
}

std::vector<std::string> fixes_for(const Cause& cause, Platform platform) {
  std::vector<std::string> fixes;
  for (const Fix& fix : cause.fixes) {
    if (platform == Platform::unknown || fix.platform == Platform::unknown ||
        fix.platform == platform) {
      fixes.emplace_back(fix.text);
    }
  }
  return fixes;
}

}  // namespace ddprun
