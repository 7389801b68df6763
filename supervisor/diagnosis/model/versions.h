#pragma once

#include <boost/describe/class.hpp>
#include <optional>
#include <string>

namespace ddprun {

/// What a job ran on. Unset where that is not known.
struct Versions {
  std::optional<std::string> ddprun;
  std::optional<std::string> python;
  std::optional<std::string> torch;
  std::optional<std::string> driver;
  std::optional<std::string> nccl;
};
BOOST_DESCRIBE_STRUCT(Versions, (), (ddprun, python, torch, driver, nccl))

}  // namespace ddprun
