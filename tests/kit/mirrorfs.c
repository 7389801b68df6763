// mirrorfs FOLDER [FUSE OPTIONS] MOUNTPOINT: a mirror of FOLDER. It caches nothing, so that every
// access blocks while this process is stopped.
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <stdio.h>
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

int main(int count, char** arguments) {
  root = open(arguments[1], O_RDONLY);
  arguments[1] = arguments[0];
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
  return fuse_main(count - 1, arguments + 1, &operations, NULL);
}
