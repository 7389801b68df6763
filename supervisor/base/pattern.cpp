#include "supervisor/base/pattern.h"

#include <boost/regex.hpp>

namespace ddprun {

struct ProgressPattern::Compiled {
  boost::regex expression;
};

Result<ProgressPattern> ProgressPattern::compile(const std::string& expression) {
  try {
    ProgressPattern pattern;
    pattern.compiled_ = std::make_shared<Compiled>(Compiled{boost::regex(expression)});
    return pattern;
  } catch (const std::runtime_error& error) {
    return Error{error.what()};
  }
}

bool ProgressPattern::matches(std::string_view line, bool if_too_hard) const {
  try {
    return boost::regex_search(line.begin(), line.end(), compiled_->expression);
  } catch (const std::runtime_error&) {
    return if_too_hard;
  }
}

}  // namespace ddprun
