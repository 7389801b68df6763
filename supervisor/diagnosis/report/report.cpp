#include "supervisor/diagnosis/report/report.h"

#include <algorithm>
#include <boost/describe/enum_to_string.hpp>
#include <tuple>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/wording.h"

namespace ddprun {
namespace {

constexpr std::string_view kRed = "1;31";
constexpr std::string_view kYellow = "1;33";
constexpr std::string_view kCyan = "1;36";
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kBold = "1";

/// Every text passes through `printable` here, since a saved report may hold anything.
class Page {
 public:
  explicit Page(bool colour) : colour_(colour) {}

  void headline(std::string_view level, std::string_view style, std::string_view id,
                std::string_view summary) {
    text_ += paint(style, std::string(level) + "[" + printable(id, 80) + "]") +
             paint(kBold, ": " + printable(summary, kMaxSummaryBytes)) + "\n";
  }

  void line(std::string_view label, std::string_view style, std::string_view content) {
    text_ += "  " + paint(style, std::string(label) + ":") + " " +
             printable(content, kMaxLineBytes) + "\n";
  }

  void lines(std::string_view label, std::string_view style, const std::vector<std::string>& items,
             size_t at_most) {
    for (size_t i = 0; i < std::min(items.size(), at_most); ++i) line(label, style, items[i]);
  }

  void attempts(const std::vector<AttemptSummary>& attempts) {
    constexpr size_t kShown = 5;
    const size_t hidden = attempts.size() - std::min(attempts.size(), kShown);
    if (hidden > 0) text_ += fmt::format("{} earlier attempts are in the JSON report\n", hidden);
    for (size_t i = hidden; i < attempts.size(); ++i) {
      text_ += fmt::format("attempt {} [{}]: {}\n", attempts[i].attempt,
                           printable(attempts[i].id, 80), printable(attempts[i].summary, 200));
    }
  }

  std::string take() { return std::move(text_); }

 private:
  std::string paint(std::string_view style, const std::string& text) const {
    return colour_ ? "\x1b[" + std::string(style) + "m" + text + "\x1b[0m" : text;
  }

  bool colour_;
  std::string text_;
};

bool shows_no_trouble(const Evidence& evidence) {
  return !evidence.silent_for && std::ranges::all_of(evidence.ranks, [](const RankOutcome& rank) {
    return rank.exit_code == 0 && !rank.stopped_by_launcher &&
           !(rank.warning && rank.warning->requeues);
  }) && std::ranges::none_of(evidence.nodes, [](const NodeEvidence& node) {
    return node.interruption.has_value();
  }) && std::ranges::none_of(evidence.findings, [](const Finding& finding) {
    return finding.severity == Severity::error;
  });
}

}  // namespace

std::optional<Verdict> diagnose(const Evidence& evidence, const Catalogue& catalogue) {
  if (evidence.saved_log && evidence.saved_log->printed_verdict)
    return evidence.saved_log->printed_verdict;
  if (shows_no_trouble(evidence)) return std::nullopt;
  const Analysis analysis(evidence, catalogue);
  const std::optional<Diagnosis> diagnosis = decide(analysis);
  return diagnosis ? std::optional(word(analysis, *diagnosis)) : std::nullopt;
}

Report make_report(const Evidence& evidence, const Catalogue& catalogue) {
  Report report;
  report.root_cause = diagnose(evidence, catalogue);
  if (report.root_cause) {
    report.outcome = report.root_cause->interrupted ? Outcome::interrupted : Outcome::failed;
    report.exit_code = report.root_cause->exit_code;
  }
  report.findings = evidence.findings;
  std::ranges::stable_sort(report.findings, {}, &Finding::host);
  for (const RankOutcome& rank : evidence.ranks) {
    if (!rank.rank && !rank.local_rank && !rank.pid) continue;
    report.ranks.push_back({rank.rank, rank.local_rank, rank.host, rank.pid, rank.exit_code,
                            rank.signal, rank.stopped_by_launcher});
  }
  std::ranges::stable_sort(report.ranks, {}, [](const RankSummary& rank) {
    return std::tie(rank.rank, rank.host, rank.local_rank);
  });
  return report;
}

std::string report_to_text(const Report& report, bool colour) {
  if (!report.root_cause) return "";
  const Verdict& cause = *report.root_cause;
  Page page(colour);
  page.attempts(report.attempts);
  page.headline("error", kRed, cause.id, cause.summary);
  page.lines("evidence", kCyan, cause.evidence, kMaxEvidenceLines);
  page.lines("ruled out", kCyan, cause.ruled_out, 2);
  if (cause.confidence == Confidence::likely) {
    page.line("confidence", kYellow, "likely, not confirmed");
  } else if (cause.confidence == Confidence::unknown) {
    page.line("confidence", kYellow, "the evidence does not show the cause");
  }
  page.lines("note", kCyan, cause.notes, 5);
  page.lines("help", kGreen, cause.fixes, 5);
  return page.take();
}

std::string attempts_to_text(const Report& report) {
  Page page(/*colour=*/false);
  page.attempts(report.attempts);
  return page.take();
}

std::string finding_to_text(const Finding& finding, bool colour) {
  Page page(colour);
  const std::string_view style = finding.severity == Severity::error     ? kRed
                                 : finding.severity == Severity::warning ? kYellow
                                                                         : kCyan;
  page.headline(boost::describe::enum_to_string(finding.severity, ""), style, finding.id,
                finding.summary);
  const size_t fixes = finding.evidence.empty() ? 2 : 1;
  page.lines("evidence", kCyan, finding.evidence, finding.fixes.empty() ? 2 : 1);
  page.lines("help", kGreen, finding.fixes, fixes);
  return page.take();
}

}  // namespace ddprun
