#include "launcher/job/site_rules.h"

#include <fmt/format.h>

#include <filesystem>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/os/files.h"

namespace ddprun {

Rules read_site_rules(const Environment& environment) {
  constexpr size_t kMaxBytes = 256 << 10;
  Rules rules;
  const std::string paths = lookup(environment, kRulesVariable).value_or("");
  for (const std::string_view name : split(paths, ':')) {
    if (name.empty()) continue;
    const std::string path(name);
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(path, error);
    const auto text = error || size > kMaxBytes ? std::nullopt : os::read_file(path, kMaxBytes);
    if (text) {
      rules.add(path, *text);
    } else {
      rules.problems.push_back(path + ": " +
                               (error              ? error.message()
                                : size > kMaxBytes ? "it is larger than " + format_bytes(kMaxBytes)
                                                   : "it cannot be read"));
    }
  }
  return rules;
}

std::vector<Finding> check_site_rules(const Rules& rules) {
  std::vector<Finding> findings;
  const auto warn = [&](const std::string& summary) {
    findings.push_back(
        {.id = cause_id::kBadRules, .severity = Severity::warning, .summary = printable(summary)});
  };
  for (const std::string& problem : rules.problems) warn("left out " + problem);
  for (const RuleSample& sample : rules.samples) {
    const Evidence evidence{.ranks = {{.rank = 0, .exit_code = 1, .stderr_tail = sample.log}}};
    const std::string id = diagnose(evidence, rules.catalogue).value_or(Verdict{}).id;
    if (sample.is_near_miss && id == sample.id)
      warn(fmt::format("{}: the near miss gives {}", sample.place, id));
    if (!sample.is_near_miss && id != sample.id)
      warn(fmt::format("{}: the sample gives {}, not {}", sample.place, id, sample.id));
  }
  return findings;
}

}  // namespace ddprun
