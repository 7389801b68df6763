// ddprun-causes(7) is made from the catalogue.
#include "supervisor/diagnosis/report/cause_text.h"
#include "supervisor/diagnosis/scan/scan.h"
#include "tests/unit/diagnosis/samples.h"

namespace ddprun {
namespace {

std::string roff_text(std::string_view text) {
  constexpr size_t kRoffWidth = 78;
  std::string escaped;
  bool in_code = false;
  const bool has_code = std::count(text.begin(), text.end(), '`') % 2 == 0;
  for (const char c : text) {
    if (c == '`' && has_code) {
      escaped += (in_code = !in_code) ? "\\fB" : "\\fR";
    } else {
      escaped += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\'' ? "\\(aq" : std::string(1, c);
    }
  }
  // A line that starts with a dot would be a request.
  std::string lines;
  for (const char c : wrap(escaped, "", "", kRoffWidth)) {
    if (c == '.' && (lines.empty() || lines.back() == '\n')) lines += "\\&";
    lines += c;
  }
  return lines;
}

std::string roff_entry(const Cause& cause) {
  std::string entry = ".SS " + roff_text(cause.id) + roff_text(cause.explanation);
  const std::vector<std::string> messages = sample_messages(cause);
  if (!messages.empty()) entry += ".TP\n.B Looks like\n";
  for (const std::string& message : messages)
    entry += (&message == &messages[0] ? "" : ".br\n") + roff_text(message);
  if (!cause.alternative.empty())
    entry += ".TP\n.B If unconfirmed\n" + roff_text(cause.alternative);
  for (const Fix& fix : cause.fixes) entry += ".TP\n.B Fix\n" + roff_text(fix.text);
  for (const Detail& detail : cause.details) {
    for (const Fix& fix : detail.fixes)
      entry += ".TP\n.B Fix for " + roff_text(detail.name) + roff_text(fix.text);
  }
  return entry;
}

std::string causes_manual() {
  std::string page = R"(.\" Made from supervisor/diagnosis/catalogue/. To renew it, run
.\" diagnosis_test with DDPRUN_REWRITE=1.
.TH DDPRUN-CAUSES 7 2026-12-25 ddprun "ddprun manual"
.SH NAME
ddprun-causes \- why distributed jobs fail, and what to do
.SH DESCRIPTION
Every report of
.BR ddprun (1)
names one of these ids.
Ids may be added and are never renamed.
.B ddprun explain
.I ID
prints one entry.
.PP
A verdict is
.B confirmed
on direct evidence,
.B likely
when something else could look the same, and
.B unknown
when only the manner of death was seen.
A rank with an error of its own outranks those that lost a peer or timed out,
and the first CUDA error outranks whatever follows it.
.PP
The entries on GPUs follow the libraries' messages and public reports.
They have not been tried on GPU hardware.
)";
  for (const CauseGroup& group : built_in_catalogue().groups()) {
    page += ".SH ";
    for (const char c : group.title)
      page += scan::is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
    page += "\n";
    for (const Cause& cause : group.causes) page += roff_entry(cause);
  }
  return page + ".SH SEE ALSO\n.BR ddprun (1),\n.BR ddprun-doctor (1),\n.BR ddprun-explain (1)\n";
}

TEST(Catalogue, TheManualIsUpToDate) {
  const std::string page = "man/ddprun-causes.7";
  if (std::getenv("DDPRUN_REWRITE")) std::ofstream(DDPRUN_SOURCE_DIR "/" + page) << causes_manual();
  EXPECT_TRUE(read_source_file(page) == causes_manual()) << "run this test with DDPRUN_REWRITE=1";
}

}  // namespace
}  // namespace ddprun
