// The stacks of a Python process that is to go on running.
#pragma once

#include <csignal>

namespace ddprun::capture {

/// Whether the program is linked with Python, and Python has not finished starting.
bool is_python_starting();

/// Has faulthandler hand over its function that prints stacks. Needs the GIL.
void borrow_stack_printer();

/// faulthandler's half of that, by way of `sigaction`. False if the call is about something else.
bool take_stack_printer(int number, const struct sigaction* action);

bool has_stack_printer();

/// Sends the launcher every thread's stack. Safe in a signal handler.
void send_python_stacks();

}  // namespace ddprun::capture
