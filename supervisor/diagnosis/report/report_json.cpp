#include <fmt/format.h>

#include "supervisor/base/json.h"
#include "supervisor/base/secrets.h"
#include "supervisor/diagnosis/report/report.h"

namespace ddprun {

// These names are the keys of saved reports, so none may change.
BOOST_DESCRIBE_ENUM(Outcome, succeeded, failed, refused, interrupted)
BOOST_DESCRIBE_ENUM(Fault, unknown, program, hardware)
BOOST_DESCRIBE_ENUM(Confidence, unknown, likely, confirmed)
BOOST_DESCRIBE_STRUCT(Verdict, (),
                      (id, confidence, rank, ranks, host, summary, evidence, ruled_out, notes,
                       fixes, exit_code, fault, detail, traceback))
BOOST_DESCRIBE_STRUCT(RankSummary, (),
                      (rank, local_rank, host, pid, exit_code, signal, stopped_by_launcher))
BOOST_DESCRIBE_STRUCT(AttemptSummary, (), (attempt, id, rank, summary))
BOOST_DESCRIBE_STRUCT(Report, (), (outcome, exit_code, root_cause, findings, ranks, attempts))

namespace {

constexpr int kReportSchema = 1;

ParsedReport damaged_report(const std::string& why) {
  return {std::nullopt, "the report is damaged: " + why};
}

}  // namespace

std::string report_to_json(const Report& report) {
  codec::Json json = {{"schema", kReportSchema}};
  json.update(codec::write(report));
  if (report.root_cause && report.root_cause->host.empty())
    json["root_cause"]["host"] = kUnknownHost;
  return mask_secrets(codec::dump(json, 2)) + "\n";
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
