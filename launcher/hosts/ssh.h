// How a host is reached, and what it means when that fails.
#pragma once

#include <string>
#include <vector>

#include "launcher/hosts/host_file.h"
#include "supervisor/diagnosis/model/finding.h"

namespace ddprun::hosts {

/// Logs in, prints `kLoggedInMark`, reads a program of this size and runs it as the agent.
std::vector<std::string> ssh_arguments(const Host& host, size_t program_bytes);

/// `said` is what ssh or the host's shell printed.
Finding login_failure(const Host& host, std::string_view said);
Finding copy_failure(const Host& host, std::string_view said);

/// The last few lines, as evidence.
std::vector<std::string> quote_ssh(std::string_view said);

}  // namespace ddprun::hosts
