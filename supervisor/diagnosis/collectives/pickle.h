#pragma once

#include <string_view>

#include "supervisor/base/json.h"
#include "supervisor/base/result.h"

namespace ddprun {

/// A pickle of plain data, with tuples as lists. One that names a class or a function is refused,
/// so nothing in it can run.
Result<codec::Json> read_pickle(std::string_view bytes);

}  // namespace ddprun
