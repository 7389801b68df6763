#pragma once

#include <string>
#include <string_view>

namespace ddprun {

/// Made from the option table. `shell` is one of the choices of --print-completion.
std::string completion_script(std::string_view shell);

}  // namespace ddprun
