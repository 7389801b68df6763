// One thread in a rank, which sleeps until the launcher asks what PyTorch's flight recorder holds.
// It never touches Python, so it answers while the GIL is held. Every wait that it imposes on the
// program's own threads has a limit.
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "supervisor/capture/reader_link.h"
#include "supervisor/reader/recorders.h"

namespace ddprun::reader {
namespace {

using capture::ReaderFrame;
using capture::ReaderRequest;
using Kind = ReaderFrame::Kind;

constexpr int kStepMilliseconds = 2;
constexpr int kLastRecordMilliseconds = 1000;
constexpr int kForkMilliseconds = 1000;
constexpr int kExitMilliseconds = 5000;
constexpr int kSettleMilliseconds = 100;
constexpr int kMaxSettleRounds = 8;
// Writing out an entry takes about 15 us and 5 kB of the rank's memory.
constexpr long kMaxEntries = 20'000;
constexpr char kNoRequest = 0;

Recorder recorders[kMaxRecorders];
bool keeps_no_entries;
bool keeps_too_many_entries;
pid_t owner;
int launcher = -1;
ino_t launcher_inode;

// Taken while the thread is inside torch. At exit it is taken for good.
std::atomic<bool> is_torch_taken;
std::atomic<bool> is_exiting;
std::atomic<pthread_t> forking_thread;
std::atomic<unsigned> connections;
std::atomic<char> last_request{kNoRequest};
std::atomic<bool> has_ended;

void sleep_for(int milliseconds) {
  const timespec pause{0, milliseconds * 1'000'000L};
  nanosleep(&pause, nullptr);
}

template <class Condition>
bool wait_for(int milliseconds, Condition holds) {
  for (; !holds(); milliseconds -= kStepMilliseconds) {
    if (milliseconds <= 0) return false;
    sleep_for(kStepMilliseconds);
  }
  return true;
}

bool take_torch(int milliseconds) {
  return wait_for(milliseconds, [] { return !is_torch_taken.exchange(true); });
}

/// A program may close every descriptor, and then use the number for something else.
bool is_socket_ours() {
  struct stat now{};
  return fstat(launcher, &now) == 0 && S_ISSOCK(now.st_mode) && now.st_ino == launcher_inode;
}

void send_bytes(const char* bytes, size_t size) {
  while (size > 0 && is_socket_ours()) {
    const ssize_t sent = send(launcher, bytes, size, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    bytes += sent > 0 ? sent : 0;
    size -= sent > 0 ? sent : 0;
  }
}

void send_frame(Kind kind, const char* text) {
  const ReaderFrame frame{kind, static_cast<uint32_t>(strlen(text))};
  send_bytes(reinterpret_cast<const char*>(&frame), sizeof frame);
  send_bytes(text, frame.size);
}

/// Gives `use` the recorder's JSON, once torch is free again. False if there is none to be had.
template <class Use>
bool read_recorder(const Recorder& recorder, bool with_entries, Use use) {
  if (is_exiting || !take_torch(kForkMilliseconds)) return false;
  try {
    const Dump dump(recorder, with_entries);
    is_torch_taken = false;
    if (dump.size() > 0) use(dump.text());
    return dump.size() > 0;
  } catch (...) {  // a thread's name that is cut inside a UTF-8 character breaks the JSON
    is_torch_taken = false;
    return false;
  }
}

/// The keys are sorted, so this leaves out the long lists of members.
const char* counters_in(const char* json) {
  const char* counters = strstr(json, "\"pg_status\"");
  return counters != nullptr ? counters : json;
}

void send_counters() {
  for (const Recorder& recorder : recorders) {
    if (recorder.function == nullptr) break;
    read_recorder(recorder, false,
                  [](const char* json) { send_frame(Kind::dump, counters_in(json)); });
  }
  send_frame(Kind::end_counters, "");
}

/// Returns what is missing, or null.
const char* send_entries_of(const Recorder& recorder, ReaderRequest request) {
  constexpr const char* kFailed = "torch could not write out its record";
  if (recorder.queries_gpu && request != ReaderRequest::all_entries) {
    bool is_used = true;
    read_recorder(recorder, false,
                  [&](const char* json) { is_used = strstr(json, "last_enqueued") != nullptr; });
    return is_used ? "this NCCL backend's record is read only while the rank stands still"
                   : nullptr;
  }
  const auto pass_on = [](const char* json) { send_frame(Kind::dump, json); };
  return read_recorder(recorder, true, pass_on) ? nullptr : kFailed;
}

void send_entries(ReaderRequest request, Kind end) {
  if (recorders[0].function == nullptr) {
    send_frame(Kind::gap, "this torch has no flight recorder that ddprun knows");
  } else if (keeps_no_entries) {
    send_frame(Kind::gap, "the flight recorder's size is set to 0");
  } else if (keeps_too_many_entries) {
    send_frame(Kind::gap, "the flight recorder's size is set above 20000, too much to read");
  } else {
    for (const Recorder& recorder : recorders) {
      if (recorder.function == nullptr) break;
      if (const char* gap = send_entries_of(recorder, request)) send_frame(Kind::gap, gap);
    }
  }
  send_frame(end, "");
}

/// torch reads its tables of groups without a lock, so this keeps clear of the making of one.
void let_groups_settle() {
  static unsigned settled;
  for (int round = 0; round < kMaxSettleRounds && settled != connections; ++round) {
    settled = connections;
    sleep_for(kSettleMilliseconds);
  }
}

void send_last_record(ReaderRequest request) {
  char none = kNoRequest;
  if (getpid() != owner || has_ended || !is_socket_ours()) return;
  last_request.compare_exchange_strong(none, static_cast<char>(request));
  shutdown(launcher, SHUT_RD);  // which wakes the thread
  wait_for(kLastRecordMilliseconds, [] { return has_ended.load(); });
}

/// A dump during the destruction of torch's statics would read freed memory. Its groups, and with
/// them their CUDA events, may be gone already.
void before_exit(int status, void*) {
  if (getpid() != owner || is_exiting) return;
  if (status != 0) send_last_record(ReaderRequest::host_entries);
  is_exiting = true;
  take_torch(kExitMilliseconds);
}

void* serve(void*) {
  for (unsigned answered = 0; is_socket_ours();) {
    char request = kNoRequest;
    const ssize_t count = recv(launcher, &request, 1, 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0 || last_request != kNoRequest) break;
    let_groups_settle();
    const auto wanted = static_cast<ReaderRequest>(request);
    wanted == ReaderRequest::counters ? send_counters() : send_entries(wanted, Kind::end_entries);
    // Handlers run in reverse, so the statics that a first call has made need a later one.
    const unsigned sort = wanted == ReaderRequest::counters ? 1 : 2;
    if ((answered & sort) == 0 && !is_exiting) on_exit(before_exit, nullptr);
    answered |= sort;
  }
  if (last_request != kNoRequest)
    send_entries(static_cast<ReaderRequest>(last_request.load()), Kind::end_last);
  has_ended = true;
  return nullptr;
}

// A child must not inherit the recorder's lock from a thread that it does not have.
void before_fork() {
  if (getpid() == owner && !is_exiting && take_torch(kForkMilliseconds)) {
    forking_thread = pthread_self();
  }
}

void after_fork_in_parent() {
  pthread_t self = pthread_self();
  if (forking_thread.compare_exchange_strong(self, pthread_t())) is_torch_taken = false;
}

void after_fork_in_child() {
  if (is_socket_ours()) close(launcher);
  launcher = -1;
}

bool connect_to_launcher(const char* setting) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = strcspn(setting, " ");
  if (length + 1 >= sizeof address.sun_path) return false;
  memcpy(address.sun_path + 1, setting, length);
  // Never a standard stream's number, which a program that has closed one would write to.
  const int first = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (first < 0) return false;
  launcher = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(first);
  struct stat info{};
  const bool connected = connect(launcher, reinterpret_cast<const sockaddr*>(&address),
                                 offsetof(sockaddr_un, sun_path) + 1 + length) == 0 &&
                         fcntl(launcher, F_SETFL, 0) == 0 && fstat(launcher, &info) == 0;
  launcher_inode = info.st_ino;
  if (!connected && launcher >= 0) close(launcher);
  return connected;
}

bool start_thread() {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  // Blocked, a fault here would end a rank that is aborting with another signal than its own.
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, serve, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (!started) return false;
  pthread_setname_np(thread, "ddprun-reader");
  pthread_detach(thread);
  return true;
}

/// Unlike setenv, this moves nothing that another thread may be reading.
void set_default_size() {
  constexpr size_t kLength = sizeof capture::kRecorderSizeVariable - 1;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (strncmp(*entry, capture::kRecorderSizeVariable, kLength) != 0 || (*entry)[kLength] != '=')
      continue;
    char* setting = *entry + kLength + 1;
    if (strchr(setting, '=') != nullptr) *entry = setting;
  }
}

void settle_recorder_size() {
  const char* size = getenv("TORCH_FR_BUFFER_SIZE");
  if (size == nullptr) size = getenv("TORCH_NCCL_TRACE_BUFFER_SIZE");
  if (size == nullptr) return set_default_size();
  // Not strtol, whose symbol is new in glibc 2.38.
  long entries = 0;
  for (; *size >= '0' && *size <= '9' && entries <= kMaxEntries; ++size) {
    entries = entries * 10 + (*size - '0');
  }
  keeps_no_entries = entries == 0;
  keeps_too_many_entries = entries > kMaxEntries;
}

constexpr capture::ReaderHooks kHooks{
    .on_connecting = [] { ++connections; },
    .on_abort = [] { send_last_record(ReaderRequest::all_entries); },
};

const capture::ReaderHooks* start(const char* setting, const char* local_rank) {
  find_recorders(recorders);
  settle_recorder_size();
  if (!connect_to_launcher(setting)) return nullptr;
  send_frame(Kind::hello, local_rank != nullptr ? local_rank : "");
  if (recorders[0].function == nullptr) {  // so the rank is spared the thread
    send_entries(ReaderRequest::all_entries, Kind::end_last);
  } else if (on_exit(before_exit, nullptr) == 0 &&
             pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0) {
    owner = getpid();
    if (start_thread()) return &kHooks;
  }
  has_ended = true;
  close(launcher);
  return nullptr;
}

}  // namespace
}  // namespace ddprun::reader

extern "C" [[gnu::visibility("default")]] const ddprun::capture::ReaderHooks* ddprun_start_reader(
    const char* setting, const char* local_rank) {
  return ddprun::reader::start(setting, local_rank);
}
