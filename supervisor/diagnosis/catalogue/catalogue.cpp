#include "supervisor/diagnosis/catalogue/catalogue.h"

#include <fmt/format.h>

#include <cctype>
#include <csignal>
#include <stdexcept>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

/// The scanner finds a phrase by its first four characters, and a gap's end by the next one.
bool can_match(std::string_view phrase) {
  std::string compared(phrase);
  std::erase_if(compared, [](unsigned char c) { return !std::isalnum(c) && c != '#' && c != '*'; });
  return compared.size() >= 4 && compared.find_first_of("#*") >= 4 && !compared.ends_with('*') &&
         !contains_any(compared, {"**", "*#"});
}

/// Empty if there is none.
std::string problem_with(const Cause& cause, const Catalogue& catalogue) {
  if (cause.id.empty() ||
      cause.id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string_view::npos)
    return "an id consists of lower-case letters, digits and hyphens";
  if (catalogue.find(cause.id) != &cause) return "another cause has this id";
  for (const Pattern& pattern : cause.patterns) {
    if (can_match(pattern.phrase)) continue;
    return fmt::format(
        "\"{}\" must start with four ASCII letters or digits, and have one after each *",
        pattern.phrase);
  }
  for (const auto& ids : {cause.explains, cause.leads_to, {cause.warns_of}}) {
    for (const std::string_view id : ids) {
      if (!id.empty() && !catalogue.find(id)) return fmt::format("there is no cause {}", id);
    }
  }
  return "";
}

}  // namespace

Result<Catalogue> Catalogue::load(std::vector<CauseGroup> groups) {
  Catalogue catalogue;
  catalogue.groups_ = std::move(groups);
  constexpr size_t kMostPhrases = 10'000;
  size_t phrases = 0;
  for (const Cause* cause : catalogue.causes()) {
    phrases += cause->patterns.size();
    if (phrases > kMostPhrases)
      return Error{fmt::format("there are over {} phrases", kMostPhrases)};
    if (const std::string problem = problem_with(*cause, catalogue); !problem.empty())
      return Error{fmt::format("cause {}: {}", cause->id, problem)};
  }
  return catalogue;
}

std::vector<const Cause*> Catalogue::causes() const {
  std::vector<const Cause*> all;
  for (const CauseGroup& group : groups_) {
    for (const Cause& cause : group.causes) all.push_back(&cause);
  }
  return all;
}

const Cause* Catalogue::find(std::string_view id) const {
  for (const CauseGroup& group : groups_) {
    const auto found = std::ranges::find(group.causes, id, &Cause::id);
    if (found != group.causes.end()) return &*found;
  }
  return nullptr;
}

const Cause& Catalogue::at(std::string_view id) const {
  const Cause* cause = find(id);
  return cause ? *cause : throw std::out_of_range(fmt::format("there is no cause {}", id));
}

const Cause& Catalogue::of_signal(int signal) const {
  using namespace cause_id;
  constexpr std::pair<int, const char*> kCauses[] = {{SIGINT, kInterrupted},
                                                     {SIGHUP, kTerminalHangup},
                                                     {SIGILL, kIllegalInstruction},
                                                     {SIGABRT, kAbort},
                                                     {SIGTRAP, kAbort},
                                                     {SIGSYS, kAbort},
                                                     {SIGBUS, kUnexplainedSigbus},
                                                     {SIGFPE, kArithmeticFault},
                                                     {SIGKILL, kUnexplainedSigkill},
                                                     {SIGSEGV, kSegfault},
                                                     {SIGPIPE, kUnknown},
                                                     {SIGXFSZ, kUnknown}};
  for (const auto& [number, id] : kCauses) {
    if (number == signal) return at(id);
  }
  return at(kKilledExternally);
}

const Catalogue& built_in_catalogue() {
  static const Result<Catalogue> loaded =
      Catalogue::load({host_causes(), gpu_causes(), signal_causes(), peer_causes(),
                       startup_causes(), general_causes(), check_causes()});
  return loaded ? *loaded : throw std::logic_error(loaded.error().message);
}

Fault fault_of(const Cause& cause, Confidence confidence, const Detail* detail) {
  if (confidence != Confidence::confirmed) return Fault::unknown;
  return detail && detail->fault != Fault::unknown ? detail->fault : cause.fault;
}

std::vector<std::string> fixes_for(const Cause& cause, Platform platform, const Detail* detail) {
  std::vector<std::string> fixes;
  for (const Fix& fix : detail ? detail->fixes : cause.fixes) {
    if (platform == Platform::unknown || fix.platform == Platform::unknown ||
        fix.platform == platform) {
      fixes.emplace_back(fix.text);
    }
  }
  return fixes;
}

}  // namespace ddprun
