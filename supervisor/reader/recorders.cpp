#include "supervisor/reader/recorders.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <new>

namespace ddprun::reader {
namespace {

// libstdc++'s two layouts of std::string, which are fixed by its ABI. The real class would tie the
// module to one of them, and to symbols newer than the rank's libstdc++ may have.
struct NewString {
  char* data;
  size_t size;
  char in_place[16];

  ~NewString() {
    if (data != in_place) ::operator delete(data);
  }
};

struct OldString {
  static constexpr size_t kHeaderBytes = 3 * sizeof(size_t);
  char* data;

  // An empty string shares a static header.
  ~OldString() {
    if (*data != '\0') ::operator delete(data - kHeaderBytes);
  }
};

void* find_symbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? dlsym(handle, name) : nullptr;
}

/// By default, a query of an event from any thread ruins the capture of a CUDA graph.
void leave_graph_captures_alone() {
  int thread_local_mode = 1;
  if (void* exchange = find_symbol("libcuda.so.1", "cuThreadExchangeStreamCaptureMode")) {
    reinterpret_cast<int (*)(int*)>(exchange)(&thread_local_mode);
  }
}

}  // namespace

void find_recorders(Recorder (&recorders)[kMaxRecorders]) {
  using enum Recorder::Form;
  constexpr char kCpu[] = "libtorch_cpu.so";
  Recorder* next = recorders;
  // From torch 2.15.
  if (void* function = find_symbol(kCpu,
                                   "_ZN4c10d18dump_fr_trace_jsonEbbRKNSt7__cxx1112basic_"
                                   "stringIcSt11char_traitsIcESaIcEEE")) {
    *next++ = {by_backend, function, "gloo"};
    *next++ = {by_backend, function, "nccl2"};
    *next++ = {by_backend, function, "nccl-lazy"};
  } else if (void* gloo = find_symbol(kCpu, "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb")) {
    *next++ = {plain, gloo};
  }
  constexpr const char* kGpuLibraries[] = {"libtorch_cuda.so", "libtorch_hip.so"};
  for (const char* library : kGpuLibraries) {
    void* function = find_symbol(library, "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb");
    void* old = find_symbol(library, "_ZN4c10d20dump_nccl_trace_jsonEbb");
    if (function != nullptr) *next = {plain, function, nullptr, true};
    if (old != nullptr) *next = {old_string, old, nullptr, true};
  }
}

Dump::Dump(const Recorder& recorder, bool with_entries) {
  if (with_entries && recorder.queries_gpu) leave_graph_captures_alone();
  if (recorder.form == Recorder::Form::old_string) {
    text_ = strdup(
        reinterpret_cast<OldString (*)(bool, bool)>(recorder.function)(with_entries, false).data);
  } else if (recorder.form == Recorder::Form::plain) {
    text_ = strdup(
        reinterpret_cast<NewString (*)(bool, bool)>(recorder.function)(with_entries, false).data);
  } else {
    NewString backend{backend.in_place, strlen(recorder.backend), {}};
    memcpy(backend.in_place, recorder.backend, backend.size);
    using Function = NewString(bool, bool, const NewString&);
    text_ =
        strdup(reinterpret_cast<Function*>(recorder.function)(with_entries, false, backend).data);
  }
  size_ = text_ != nullptr ? strlen(text_) : 0;
}

Dump::~Dump() { free(text_); }

}  // namespace ddprun::reader
