#pragma once

#include <boost/describe/class.hpp>
#include <boost/describe/enum.hpp>
#include <optional>
#include <string>
#include <vector>

namespace ddprun {

enum class Severity { note, warning, error };
BOOST_DESCRIBE_ENUM(Severity, note, warning, error)

/// Something a check saw before the ranks started, or the launcher saw while they ran.
struct Finding {
  std::string id;
  Severity severity = Severity::warning;
  std::string summary;  // one line, with the measured value beside the needed one
  std::vector<std::string> evidence;
  std::vector<std::string> fixes;
  std::string host;
  std::optional<int> rank;  // that it is about
  bool in_doubt = false;    // of an error: the launcher that saw it may itself be the one at fault

  bool operator==(const Finding&) const = default;
};
BOOST_DESCRIBE_STRUCT(Finding, (), (id, severity, host, rank, summary, evidence, fixes))

/// Where the job runs, which decides how a fix is worded.
enum class Platform { unknown, bare, docker, kubernetes, slurm };
BOOST_DESCRIBE_ENUM(Platform, unknown, bare, docker, kubernetes, slurm)

}  // namespace ddprun
