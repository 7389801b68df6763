// PyTorch's flight recorders, through the functions that its libraries export.
#pragma once

#include <cstddef>

namespace ddprun::reader {

struct Recorder {
  enum class Form { none, plain, by_backend, old_string };

  Form form = Form::none;
  void* function = nullptr;
  const char* backend = nullptr;
  bool queries_gpu = false;  // when asked for entries
};

inline constexpr int kMaxRecorders = 4;

/// Fills in those that this process has. It loads nothing.
void find_recorders(Recorder (&recorders)[kMaxRecorders]);

/// The JSON of one recorder. The constructor throws whatever torch does.
class Dump {
 public:
  Dump(const Recorder& recorder, bool with_entries);
  Dump(const Dump&) = delete;
  Dump& operator=(const Dump&) = delete;
  ~Dump();

  const char* text() const { return text_; }
  size_t size() const { return size_; }

 private:
  char* text_ = nullptr;
  size_t size_ = 0;
};

}  // namespace ddprun::reader
