#pragma once

#include <memory>
#include <set>
#include <string>

#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/os/environment.h"
#include "supervisor/output/console.h"

namespace spdlog {
class logger;
}

namespace ddprun {

/// The launcher's own lines on stderr, as many as LOGLEVEL asks for. Text is made safe for a
/// terminal here.
class Messages {
 public:
  Messages(Console& console, const Environment& environment, bool verbose);

  /// A step of a healthy job; shown from LOGLEVEL=INFO.
  void trace(std::string_view text);
  /// Something the user should know; shown by default.
  void say(std::string_view text);
  /// A warning or error, once however often it is found.
  void show(const Finding& finding);

  bool colour() const { return colour_; }

 private:
  Console& console_;
  bool colour_;
  std::shared_ptr<spdlog::logger> logger_;
  std::set<std::string> shown_;
};

}  // namespace ddprun
