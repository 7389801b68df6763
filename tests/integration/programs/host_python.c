// host_python LIBPYTHON: starts a JVM, and then Python beside it.
#include <dlfcn.h>

void start_jvm(void);

int main(int count, char** arguments) {
  start_jvm();
  void* python = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
  void (*initialize)(void) = (void (*)(void))dlsym(python, "Py_Initialize");
  int (*run)(const char*) = (int (*)(const char*))dlsym(python, "PyRun_SimpleString");
  initialize();
  return run("import time; time.sleep(1.5); print('slept', flush=True)");
}
