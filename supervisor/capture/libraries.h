// Finds things among the loaded libraries without libdl. Older programs do not have it, its locks
// are unsafe after vfork, and vGPU libraries wrap dlsym in a way that breaks RTLD_NEXT.
#pragma once

namespace ddprun::capture {

/// This library's path as LD_PRELOAD gave it. Null if the loader is not glibc's.
const char* own_path();

/// Whether the address lies in the code of the library with this file name.
bool is_code_of(const void* address, const char* file_name);

/// The function that callers would have got if this library did not define it.
void* next_function(const char* name);

}  // namespace ddprun::capture
