// Tells the launcher what the variables that place a rank had become when it ended.
#pragma once

namespace ddprun::capture {

void remember_variables();

/// Sends nothing if they are as the program got them. Safe in a signal handler.
void send_changed_variables();

}  // namespace ddprun::capture
