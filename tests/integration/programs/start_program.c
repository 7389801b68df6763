// start_program HOW PROGRAM: runs PROGRAM with the function of libc named HOW.
#define _GNU_SOURCE
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char** arguments) {
  const char* how = arguments[1];
  char** command = arguments + 2;
  pid_t child = 0;
  if (strcmp(how, "execv") == 0) execv(command[0], command);
  if (strcmp(how, "execve") == 0) execve(command[0], command, environ);
  if (strcmp(how, "execvp") == 0) execvp(command[0], command);
  if (strcmp(how, "execvpe") == 0) execvpe(command[0], command, environ);
  if (strcmp(how, "posix_spawn") == 0)
    posix_spawn(&child, command[0], NULL, NULL, command, environ);
  if (strcmp(how, "posix_spawnp") == 0)
    posix_spawnp(&child, command[0], NULL, NULL, command, environ);
  int status = 0;
  if (child == 0 || waitpid(child, &status, 0) < 0) return 99;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
