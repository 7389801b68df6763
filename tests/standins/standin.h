// Stand-ins are steered by variables. STANDIN_<NAME>_<gpu> applies to one GPU, STANDIN_<NAME> to
// all. A function's own name takes `hang`, `crash`, `sleep SECONDS`, or the status that it should
// return.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "launcher/preflight/facts/nvidia_api.h"

inline const char* setting(const char* name, int gpu = -1, const char* otherwise = nullptr) {
  char variable[128];
  std::snprintf(variable, sizeof variable, "STANDIN_%s_%d", name, gpu);
  if (const char* value = std::getenv(variable)) return value;
  std::snprintf(variable, sizeof variable, "STANDIN_%s", name);
  const char* value = std::getenv(variable);
  return value != nullptr ? value : otherwise;
}

inline int number(const char* name, int gpu, int otherwise) {
  const char* value = setting(name, gpu);
  return value != nullptr ? std::atoi(value) : otherwise;
}

inline int act(const char* behaviour) {
  while (std::strcmp(behaviour, "hang") == 0) ::pause();
  if (std::strcmp(behaviour, "crash") == 0) std::raise(SIGSEGV);
  if (std::strncmp(behaviour, "sleep ", 6) == 0) ::sleep(std::atoi(behaviour + 6));
  return std::atoi(behaviour);
}

/// Notes the call in the file STANDIN_CALLS, and gives the status that was asked for.
inline int status_of(const char* function, int gpu = -1) {
  if (const char* path = setting("CALLS")) {
    if (FILE* calls = std::fopen(path, "a")) {
      std::fprintf(calls, "%s %d\n", function, ::getpid());
      std::fclose(calls);
    }
  }
  return act(setting(function, gpu, "0"));
}
