#include "supervisor/capture/python.h"

#include "supervisor/capture/recorder.h"

extern "C" {
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] void* PyImport_ImportModule(const char*);
[[gnu::weak]] void* PyObject_CallMethod(void*, const char*, const char*, ...);
[[gnu::weak]] void Py_DecRef(void*);
[[gnu::weak]] void PyErr_Clear();
}

namespace ddprun::capture {
namespace {

// `faulthandler.register` is the one way to that function in every version of Python. It keeps one
// setting for each signal, and no script has a use for this one's.
constexpr int kUnusedSignal = SIGKILL;

bool is_borrowing;
sighandler_t stack_printer;

}  // namespace

bool is_python_starting() { return &Py_IsInitialized != nullptr && Py_IsInitialized() == 0; }

void borrow_stack_printer() {
  if (&PyImport_ImportModule == nullptr || &PyObject_CallMethod == nullptr ||
      &Py_DecRef == nullptr || &PyErr_Clear == nullptr) {
    return;
  }
  is_borrowing = true;
  if (void* module = PyImport_ImportModule("faulthandler")) {
    Py_DecRef(PyObject_CallMethod(module, "register", "ii", kUnusedSignal, kStackDescriptor));
    Py_DecRef(module);
  }
  PyErr_Clear();
  is_borrowing = false;
}

bool take_stack_printer(int number, const struct sigaction* action) {
  if (number != kUnusedSignal || action == nullptr) return false;
  stack_printer = is_borrowing ? action->sa_handler : nullptr;  // Python takes it back as it ends
  return is_borrowing;
}

bool has_stack_printer() { return stack_printer != nullptr; }

void send_python_stacks() {
  if (stack_printer != nullptr) send_printed([] { stack_printer(kUnusedSignal); });
}

}  // namespace ddprun::capture
