// What turns a verdict into something to act on: where to look, and what to do.
#include <algorithm>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/blame/inquiry.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

void add_pointers(const Inquiry& inquiry, Verdict& verdict) {
  const Witnesses unkillable =
      inquiry.select([](const Witness& each) { return each.outcome->unkillable; });
  if (!unkillable.empty() && verdict.id != "unkillable-rank") {
    verdict.notes.push_back(name_ranks(unkillable) +
                            " outlived SIGKILL, stuck in the kernel, and may still hold a GPU");
  }
  for (const NodeEvidence* node : inquiry.nodes) {
    if (node->flight_recorder_dumps.empty()) continue;
    const std::string& dump = node->flight_recorder_dumps[0];
    const std::string_view name = scan::file_name(dump);
    const std::string folder =
        name.size() == dump.size() ? "." : dump.substr(0, dump.size() - name.size());
    const std::string_view prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
    verdict.fixes.insert(verdict.fixes.begin(),
                         "PyTorch's flight recorder left dumps on " + node->host +
                             "; gather those of all nodes, then run: torchfrtrace " +
                             shell_word("--prefix=" + std::string(prefix)) + " " +
                             shell_word(folder.starts_with('-') ? "./" + folder : folder));
    break;
  }
  const auto node = std::ranges::find(inquiry.nodes, verdict.host, &NodeEvidence::host);
  if (node != inquiry.nodes.end() && !(*node)->log_folder.empty() && !verdict.interrupted) {
    verdict.notes.push_back("the ranks' output is in " + (*node)->log_folder);
  }
}

void add_advice(Verdict& verdict, Platform platform) {
  const Cause* cause = find_cause(verdict.id);
  if (!cause) return;
  if (verdict.id == "unknown" || verdict.id.starts_with("unexplained-"))
    verdict.confidence = Confidence::unknown;
  if (verdict.confidence != Confidence::confirmed && !cause->doubt.empty()) {
    verdict.notes.insert(verdict.notes.begin(), std::string(cause->doubt));
  }
  for (std::string& fix : fixes_for(*cause, platform)) {
    if (std::ranges::count(verdict.fixes, fix) == 0) verdict.fixes.push_back(std::move(fix));
  }
}

void make_printable(Verdict& verdict) {
  constexpr size_t kMaxLineBytes = 500;
  verdict.host = printable(verdict.host);
  verdict.summary = printable(verdict.summary, kMaxLineBytes);
  for (auto* lines : {&verdict.evidence, &verdict.ruled_out, &verdict.notes, &verdict.fixes}) {
    for (std::string& line : *lines) line = printable(line, kMaxLineBytes);
  }
}

}  // namespace

void finish_verdict(const Inquiry& inquiry, Verdict& verdict) {
  add_pointers(inquiry, verdict);
  const auto node = std::ranges::find(inquiry.nodes, verdict.host, &NodeEvidence::host);
  const bool has_own_node = node != inquiry.nodes.end();
  add_advice(verdict, has_own_node            ? (*node)->platform
                      : inquiry.nodes.empty() ? Platform::unknown
                                              : inquiry.nodes[0]->platform);
  make_printable(verdict);
}

Verdict verdict_from(const Finding& finding, const Catalogue&) {
  Verdict verdict{.id = finding.id,
                  .confidence = finding.severity == Severity::error ? Confidence::confirmed
                                                                    : Confidence::likely,
                  .host = finding.host,
                  .summary = finding.summary,
                  .evidence = finding.evidence,
                  .fixes = finding.fixes};
  if (const Cause* cause = find_cause(finding.id); cause && verdict.fixes.empty())
    verdict.fixes = fixes_for(*cause, Platform::unknown);
  make_printable(verdict);
  return verdict;
}

}  // namespace ddprun
