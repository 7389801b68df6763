#include "supervisor/diagnosis/saved_log/printed_report.h"

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kMaxPrintedRanks = 16384;

/// Takes "LEVEL[id]: " from the line, if the id is ours.
const Cause* take_headline(std::string_view& line, std::string_view level,
                           const Catalogue& catalogue) {
  std::string_view rest = line;
  if (!scan::take(rest, level) || !scan::take(rest, "[")) return nullptr;
  const size_t end = rest.find("]: ");
  const Cause* cause = end == scan::kNowhere ? nullptr : catalogue.find(rest.substr(0, end));
  if (cause) line = rest.substr(end + std::string_view("]: ").size());
  return cause;
}

/// "0-2,4", as `format_numbers` writes it.
std::vector<int> take_rank_list(std::string_view& text) {
  std::vector<int> ranks;
  while (const std::optional<int> first = scan::take_number(text)) {
    const int last = scan::take(text, "-") ? scan::take_number(text).value_or(*first) : *first;
    for (int rank = *first; rank <= last && ranks.size() < kMaxPrintedRanks; ++rank)
      ranks.push_back(rank);
    scan::take(text, ",");
  }
  return ranks;
}

Verdict printed_verdict(const Cause& cause, std::string_view summary) {
  Verdict verdict{.id = std::string(cause.id),
                  .confidence = Confidence::confirmed,
                  .fault = cause.fault,
                  .summary = printable(summary, kMaxLineBytes)};
  verdict.interrupted = cause.is_a_stop && summary.starts_with("the job ");
  if (cause.is_about_victims && summary.ends_with(cause.headline)) return verdict;
  if (summary.starts_with("a ")) summary = scan::after(summary, " of ");
  if (scan::take(summary, "rank ") || scan::take(summary, "ranks "))
    verdict.ranks = take_rank_list(summary);
  if (!verdict.ranks.empty()) verdict.rank = verdict.ranks[0];
  if (scan::take(summary, " on ")) verdict.host = printable(summary.substr(0, summary.find(' ')));
  return verdict;
}

}  // namespace

PrintedReportReader::Part PrintedReportReader::read(std::string_view line,
                                                    const Catalogue& catalogue) {
  if (const Cause* cause = take_headline(line, "error", catalogue)) {
    verdict = printed_verdict(*cause, line);
    inside_ = Part::report;
    return inside_;
  }
  if (take_headline(line, "warning", catalogue) || take_headline(line, "note", catalogue)) {
    inside_ = Part::finding;
    return inside_;
  }
  if (inside_ == Part::none) return inside_;

  line = trim(line);
  if (inside_ == Part::report && scan::take(line, "confidence: ")) {
    verdict->confidence = line.starts_with("likely") ? Confidence::likely : Confidence::unknown;
    verdict->fault = Fault::unknown;
    return inside_;
  }
  for (const auto& [label, list] : {std::pair("evidence: ", &Verdict::evidence),
                                    {"ruled out: ", &Verdict::ruled_out},
                                    {"note: ", &Verdict::notes},
                                    {"help: ", &Verdict::fixes}}) {
    if (!scan::take(line, label)) continue;
    if (inside_ == Part::report && ((*verdict).*list).size() < kMaxEvidenceLines) {
      ((*verdict).*list).push_back(printable(line, kMaxLineBytes));
    }
    return inside_;
  }
  inside_ = Part::none;
  return inside_;
}

}  // namespace ddprun
