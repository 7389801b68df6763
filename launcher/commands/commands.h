// The commands other than running a job. Each returns the exit status.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/preflight/facts/job_shape.h"
#include "rendezvous/protocol/config.h"
#include "supervisor/diagnosis/model/finding.h"

namespace ddprun {

/// `arguments` are those after the command word.
int explain_command(const std::vector<std::string>& arguments, const Environment& environment);
int runs_command(const std::vector<std::string>& arguments, const Environment& environment);
int status_command(const std::vector<std::string>& arguments, const Environment& environment);

struct DoctorRequest {
  JobShape job;
  std::vector<Finding> findings;  // from reading the command line, such as a missing script
  bool json = false;
  std::optional<rdzv::Config> rendezvous;  // set if there are other nodes to meet
};
int doctor_command(const DoctorRequest& request);

/// Made from the option table. `shell` is one of the choices of --print-completion.
std::string completion_script(std::string_view shell);

}  // namespace ddprun
