// Any bytes, as a saved log and as a live rank's output. Seed it with tests/saved_logs/logs.
#include <cstdlib>

#include "supervisor/diagnosis/report/report.h"
#include "supervisor/diagnosis/saved_log/log_reader.h"

namespace {

void check_report(const ddprun::Evidence& evidence) {
  const ddprun::Report report = ddprun::make_report(evidence, ddprun::built_in_catalogue());
  for (const unsigned char byte : ddprun::report_to_text(report, /*colour=*/false)) {
    if ((byte < ' ' && byte != '\n') || byte == 0x7f) std::abort();
  }
  if (!ddprun::report_from_json(ddprun::report_to_json(report)).report) std::abort();
  if (report.root_cause && (report.exit_code < 1 || report.exit_code > 255)) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  ddprun::LogReader reader(ddprun::built_in_catalogue());
  reader.begin_file();
  reader.feed(bytes.substr(0, size / 2));
  reader.feed(bytes.substr(size / 2));
  reader.end_file();
  check_report(std::move(reader).finish());

  ddprun::RankOutcome failed{
      .rank = 0, .exit_code = 1, .stderr_tail = std::string(bytes.substr(0, size / 2))};
  ddprun::RankOutcome stopped{.rank = 1,
                              .signal = 15,
                              .stopped_by_launcher = true,
                              .stderr_tail = std::string(bytes.substr(size / 2))};
  check_report({.ranks = {std::move(failed), std::move(stopped)}});
  return 0;
}
