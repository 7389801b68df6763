// The sentences for what the rendezvous reports.
#pragma once

#include <string>

#include "rendezvous/protocol/notice.h"
#include "supervisor/diagnosis/model/finding.h"

namespace ddprun {

Finding finding_from(const rdzv::Problem& problem);

/// One line for the user.
std::string describe(const rdzv::Say& say);

}  // namespace ddprun
