#include "supervisor/capture/variables.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "supervisor/capture/record.h"
#include "supervisor/capture/recorder.h"

namespace ddprun::capture {
namespace {

bool are_remembered;
Variables at_start;
Variables at_end;

void read_variables(Variables& out) {
  auto* slot = out.values;
  for (const char* name : kPlacingVariables) {
    const char* value = getenv(name);
    slot->is_set = value != nullptr;
    strncpy(slot->text, value != nullptr ? value : "", sizeof slot->text - 1);
    ++slot;
  }
}

[[gnu::destructor]] void at_exit() { send_changed_variables(); }

}  // namespace

void remember_variables() {
  read_variables(at_start);
  are_remembered = true;
}

void send_changed_variables() {
  if (!are_remembered) return;
  read_variables(at_end);
  if (memcmp(at_start.values, at_end.values, sizeof at_end.values) == 0) return;
  at_end.pid = static_cast<int>(syscall(SYS_getpid));
  at_end.parent = static_cast<int>(syscall(SYS_getppid));
  send_without_waiting(&at_end, sizeof at_end);
}

}  // namespace ddprun::capture
