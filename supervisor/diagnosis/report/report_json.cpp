#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/json.h"
#include "supervisor/base/secrets.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

// These names are the keys of saved reports, so none may change.
BOOST_DESCRIBE_ENUM(Confidence, unknown, likely, confirmed)
BOOST_DESCRIBE_STRUCT(Verdict, (),
                      (id, confidence, rank, ranks, host, summary, evidence, ruled_out, notes,
                       fixes, exit_code, fault, detail, traceback))
BOOST_DESCRIBE_STRUCT(RankSummary, (),
                      (rank, local_rank, host, pid, exit_code, signal, stopped_by_launcher))
BOOST_DESCRIBE_STRUCT(AttemptSummary, (),
                      (attempt, id, rank, summary, host, started_at, ended_at, root_cause))
BOOST_DESCRIBE_STRUCT(Report, (), (outcome, exit_code, root_cause, findings, ranks, attempts))

namespace {

constexpr int kReportSchema = 1;

ParsedReport damaged_report(const std::string& why) {
  return {std::nullopt, "the report is damaged: " + why};
}

codec::Json as_json(const Report& report) {
  codec::Json json = {{"schema", kReportSchema}};
  json.update(codec::write(report));
  if (report.run) json.update(codec::write(*report.run));
  if (report.root_cause && report.root_cause->host.empty())
    json["root_cause"]["host"] = kUnknownHost;
  return json;
}

}  // namespace

std::string report_to_json(const Report& report) {
  return mask_secrets(codec::dump(as_json(report), 2)) + "\n";
}

std::string report_to_json_line(Report report, size_t max_bytes) {
  auto& attempts = report.attempts;
  while (true) {
    std::string line = mask_secrets(codec::dump(as_json(report), -1)) + "\n";
    if (line.size() <= max_bytes) return line;
    const auto with_verdict = std::ranges::find_if(
        attempts, [](const auto& each) { return each.root_cause.has_value(); });
    if (!report.ranks.empty()) {
      report.ranks.clear();
    } else if (with_verdict != attempts.end()) {
      with_verdict->root_cause.reset();
    } else if (!attempts.empty()) {
      attempts.erase(attempts.begin(), attempts.end() - std::ssize(attempts) / 2);
    } else {
      return line;
    }
  }
}

std::string attempt_to_json(const AttemptSummary& attempt) {
  return codec::dump(codec::write(attempt), -1);
}

ParsedReport report_from_json(std::string_view text) {
  if (!codec::within_limits(text)) {
    return damaged_report(
        fmt::format("it nests deeper than {} levels or has an object of over {} keys",
                    codec::kMaxDepth, codec::kMaxKeys));
  }
  const codec::Json json = codec::parse(text);
  if (json.is_discarded())
    return damaged_report("it is not valid JSON, and may have been cut short");
  if (!json.is_object() || !json.contains("schema")) return damaged_report("it has no \"schema\"");
  try {
    int schema = 0;
    codec::read(json["schema"], schema, "schema");
    if (schema > kReportSchema) {
      return {std::nullopt, fmt::format("the report has schema {} and this ddprun reads schema {}; "
                                        "open it with a newer ddprun",
                                        schema, kReportSchema)};
    }
    if (schema < 1) throw codec::BadField("schema");
    for (const char* key : {"outcome", "exit_code", "root_cause"}) {
      if (!json.contains(key)) throw codec::BadField(key);
    }
    Report report;
    codec::read(json, report, "");
    if (json.contains("started_at")) codec::read(json, report.run.emplace(), "");
    if (report.root_cause && report.root_cause->id.empty()) throw codec::BadField("root_cause.id");
    return {std::move(report), ""};
  } catch (const codec::BadField& field) {
    return damaged_report("\"" + std::string(field.what()) + "\" is missing or invalid");
  }
}

std::string cause_to_json(const Cause& cause) {
  const codec::Json json = {{"id", cause.id},
                            {"explanation", cause.explanation},
                            {"fixes", fixes_for(cause, Platform::unknown)}};
  return codec::dump(json, 2) + "\n";
}

std::string reformat_report_json(std::string_view json) {
  return codec::dump(codec::parse(json), 2) + "\n";
}

}  // namespace ddprun
