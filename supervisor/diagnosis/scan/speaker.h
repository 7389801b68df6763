// Whether a phrase was said by the library that it belongs to, or only quoted by something else.
#pragma once

#include <string_view>
#include <vector>

#include "supervisor/diagnosis/catalogue/catalogue.h"
#include "supervisor/diagnosis/model/evidence.h"

namespace ddprun {

enum class Speaker {
  data,     // a file name, a key, or the message of an error that the library never raises
  anyone,   // it stands in the middle of other words
  unnamed,  // it opens its line or message, but nothing shows who printed that
  library,  // behind that library's exception type or log prefix
};

/// Where a phrase was found.
struct Sighting {
  const Cause& cause;
  std::string_view phrase;
  std::string_view lead;     // what stands before it, from the start of the line or the exception
  std::string_view matched;  // the phrase as it is spelled there
};

Speaker speaker_on_line(const Sighting& seen);

/// `frames` are those of the exception's traceback.
Speaker speaker_in_exception(const Sighting& seen, const std::vector<PythonFrame>& frames);

}  // namespace ddprun
