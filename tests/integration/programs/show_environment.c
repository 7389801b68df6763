#include <stdio.h>

int main(int count, char** arguments, char** environment) {
  for (; *environment; ++environment) puts(*environment);
  return 0;
}
