#include "supervisor/base/json.h"
#include "supervisor/diagnosis/scan/testimony.h"

namespace ddprun {

std::string traceback_in_error_file(std::string_view content) {
  const codec::Json json = codec::parse(content);
  if (!json.is_object() || !json.contains("message")) return "";
  const codec::Json* found = &json["message"];
  if (found->contains("extraInfo") && (*found)["extraInfo"].contains("py_callstack")) {
    found = &(*found)["extraInfo"]["py_callstack"];
  } else if (found->contains("message")) {
    found = &(*found)["message"];
  }
  return found->is_string() ? found->get<std::string>() : "";
}

}  // namespace ddprun
