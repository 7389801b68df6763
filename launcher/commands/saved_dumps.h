// The files that PyTorch's flight recorder leaves, for `explain`.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "supervisor/base/result.h"
#include "supervisor/diagnosis/model/evidence.h"

namespace ddprun {

class SavedDumps {
 public:
  /// False if the file is no dump. As torch writes them, the name must end in the rank.
  Result<bool> add(const std::string& path);
  size_t count() const { return records_.size(); }

  /// A member of a group that has no dump counts as silent.
  void move_into(Evidence& evidence);

 private:
  std::map<int, CollectiveRecord> records_;
};

}  // namespace ddprun
