// From the job and this node's place in it to each rank's command, environment and output.
#pragma once

#include <string>

#include "launcher/spec/job_spec.h"
#include "rendezvous/protocol/notice.h"
#include "supervisor/rank_start.h"

namespace ddprun {

/// The variables that are the same for every rank and attempt.
Environment common_environment(const JobSpec& spec);

/// `attempt_folder` is empty if there are no log files.
AttemptSpec plan_ranks(const JobSpec& spec, const Environment& common,
                       const rdzv::Assignment& assignment, const std::string& attempt_folder);

}  // namespace ddprun
