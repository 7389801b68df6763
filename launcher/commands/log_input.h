// The bytes of one input of `ddprun explain`, unpacked if they are compressed.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "supervisor/base/result.h"
#include "supervisor/os/environment.h"

namespace ddprun {

/// Hands over pieces until the end, or until `take` gives an error. gzip, bzip2, xz and zstd are
/// known by their first bytes, and read through the program of that name.
std::optional<Error> read_unpacked(
    int fd, const Environment& environment,
    const std::function<std::optional<Error>(std::string_view)>& take);

}  // namespace ddprun
