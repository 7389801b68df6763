// mirrorfs FOLDER MOUNTPOINT: a mirror of FOLDER that stops itself on SIGUSR1. It caches nothing,
// so that every access blocks until SIGCONT.
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <fuse_lowlevel.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct fuse_file_info File;
static int root;

static const char* inside(const char* path) { return path[1] ? path + 1 : "."; }
static int status(long result) { return result < 0 ? -errno : (int)result; }

static void* on_init(struct fuse_conn_info* connection, struct fuse_config* config) {
  config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
  return NULL;
}
static int on_getattr(const char* path, struct stat* out, File* file) {
  return status(fstatat(root, inside(path), out, 0));
}
static int on_mkdir(const char* path, mode_t mode) {
  return status(mkdirat(root, inside(path), mode));
}
static int on_rmdir(const char* path) { return status(unlinkat(root, inside(path), AT_REMOVEDIR)); }
static int on_unlink(const char* path) { return status(unlinkat(root, inside(path), 0)); }
static int on_chmod(const char* path, mode_t mode, File* file) {
  return status(fchmodat(root, inside(path), mode, 0));
}
static int on_rename(const char* from, const char* to, unsigned flags) {
  return status(renameat(root, inside(from), root, inside(to)));
}
static int on_create(const char* path, mode_t mode, File* file) {
  const int descriptor = openat(root, inside(path), file->flags, mode);
  file->fh = descriptor;
  return descriptor < 0 ? -errno : 0;
}
static int on_open(const char* path, File* file) { return on_create(path, 0, file); }
static int on_read(const char* path, char* data, size_t size, off_t at, File* file) {
  return status(pread(file->fh, data, size, at));
}
static int on_write(const char* path, const char* data, size_t size, off_t at, File* file) {
  return status(pwrite(file->fh, data, size, at));
}
static int on_release(const char* path, File* file) { return status(close(file->fh)); }
static int on_statfs(const char* path, struct statvfs* out) { return status(fstatvfs(root, out)); }
static int on_readdir(const char* path, void* list, fuse_fill_dir_t add, off_t at, File* file,
                      enum fuse_readdir_flags flags) {
  DIR* folder = fdopendir(openat(root, inside(path), O_RDONLY));
  if (!folder) return -errno;
  for (const struct dirent* entry; (entry = readdir(folder));) add(list, entry->d_name, NULL, 0, 0);
  return status(closedir(folder));
}

// Stops only between requests. A process can be killed while it waits for NFS, but not while it
// waits for a request that a FUSE server has taken.
static int serve(struct fuse_session* session, int stop_signals) {
  struct pollfd inputs[] = {{stop_signals, POLLIN}, {fuse_session_fd(session), POLLIN}};
  fcntl(inputs[1].fd, F_SETFL, O_NONBLOCK);  // a request may be withdrawn after the poll
  struct fuse_buf request = {0};
  struct signalfd_siginfo received;
  while (!fuse_session_exited(session) && poll(inputs, 2, -1) > 0) {
    if (read(stop_signals, &received, sizeof received) > 0) raise(SIGSTOP);
    if (fuse_session_receive_buf(session, &request) > 0)
      fuse_session_process_buf(session, &request);
  }
  return 0;
}

int main(int count, char** arguments) {
  root = open(arguments[1], O_RDONLY);
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGUSR1);
  sigprocmask(SIG_BLOCK, &stop, NULL);
  const struct fuse_operations operations = {.init = on_init,
                                             .getattr = on_getattr,
                                             .mkdir = on_mkdir,
                                             .rmdir = on_rmdir,
                                             .unlink = on_unlink,
                                             .chmod = on_chmod,
                                             .rename = on_rename,
                                             .create = on_create,
                                             .open = on_open,
                                             .read = on_read,
                                             .write = on_write,
                                             .release = on_release,
                                             .statfs = on_statfs,
                                             .readdir = on_readdir};
  struct fuse_args options = FUSE_ARGS_INIT(1, arguments);
  struct fuse* mirror = fuse_new(&options, &operations, sizeof operations, NULL);
  if (!mirror || fuse_mount(mirror, arguments[2]) != 0) return 1;
  return serve(fuse_get_session(mirror), signalfd(-1, &stop, SFD_NONBLOCK));
}
