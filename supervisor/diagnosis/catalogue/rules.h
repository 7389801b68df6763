// A site's own causes and advice, from TOML files. docs/diagnosis.md has the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

struct RuleSample {
  std::string place;  // "site.toml:12"
  std::string id;
  std::string log;
  bool is_near_miss = false;
};

struct Rules {
  Catalogue catalogue = built_in_catalogue();
  std::vector<RuleSample> samples;
  std::vector<std::string> problems;  // "site.toml:12: why"

  /// Adds all of a file's rules, or else its first problem. `name` is for messages.
  void add(const std::string& name, std::string_view toml);
};

}  // namespace ddprun
