#include "supervisor/evidence/crash_listener.h"

#include <cxxabi.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "supervisor/base/strings.h"
#include "supervisor/os/processes.h"
#include "supervisor/os/random.h"
#include "supervisor/os/sockets.h"

namespace ddprun {
namespace {

constexpr int kMaxRecordsPerWake = 1024;

template <size_t N>
std::string_view field_text(const char (&field)[N]) {
  return {field, ::strnlen(field, N)};
}

std::string demangled(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

std::optional<Space> space_from(const capture::Room& room) {
  if (room.total_bytes < 0 || room.free_bytes < 0) return std::nullopt;
  return Space{static_cast<uint64_t>(room.total_bytes), static_cast<uint64_t>(room.free_bytes)};
}

FaultMapping mapping_from(const capture::Record& raw) {
  constexpr std::string_view kDeleted = " (deleted)";
  std::string_view path = field_text(raw.mapping);
  const bool deleted = path.ends_with(kDeleted);
  if (deleted) path.remove_suffix(kDeleted.size());
  FaultMapping mapping{std::string(path), deleted, raw.file_offset};
  if (raw.file_size >= 0) mapping.file_size = raw.file_size;
  mapping.filesystem = space_from(raw.filesystem);
  return mapping;
}

CrashRecord crash_from(const capture::Record& raw) {
  CrashRecord crash{.pid = raw.pid,
                    .process_name = std::string(trim(field_text(raw.process_name))),
                    .signal = raw.fault.signal,
                    .code = raw.fault.code,
                    .address = raw.fault.address,
                    .stack_pointer = raw.fault.stack_pointer,
                    .location = {std::string(field_text(raw.library)), ""},
                    .shm = space_from(raw.shm)};
  if (raw.fault.code <= 0) {
    crash.sender = identify_sender(raw.fault.sender_pid, raw.fault.sender_uid);
  }
  if (raw.address_is_mapped != 0) crash.mapping = mapping_from(raw);
  auto lines = split(field_text(raw.backtrace), '\n');
  lines.pop_back();  // empty, or cut short
  for (const auto line : lines) {
    const auto fields = split(line, '\t');
    crash.backtrace.push_back({std::string(fields.front()), demangled(std::string(fields.back()))});
  }
  if (!crash.backtrace.empty()) crash.location.function = crash.backtrace.front().function;
  return crash;
}

bool sent_by_our_user(msghdr& message) {
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS) return false;
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  return sender.uid == ::getuid() || sender.uid == ::geteuid();
}

}  // namespace

CrashListener::CrashListener(os::EventLoop& loop, std::function<void(ReceivedCrash)> on_crash)
    : on_crash_(std::move(on_crash)) {
  const std::string name = "ddprun-crash-" + os::random_name(16);
  os::Fd socket = os::bind_abstract(name, SOCK_DGRAM);
  const int on = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0) return;
  name_ = name;
  watch_.emplace(loop, std::move(socket), [this] { read_pending(); });
}

void CrashListener::read_pending() {
  for (int i = 0; watch_ && i < kMaxRecordsPerWake; ++i) {
    union {
      capture::Record crash;
      capture::Stacks stacks;
      capture::SyncRequest sync;
      capture::Variables variables;
    } raw;
    iovec data{&raw, sizeof raw};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred))];
    sockaddr_un sender{};
    msghdr message{.msg_name = &sender,
                   .msg_namelen = sizeof sender,
                   .msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control,
                   .msg_controllen = sizeof control};
    const ssize_t size = ::recvmsg(watch_->fd(), &message, MSG_CMSG_CLOEXEC);
    if (size < 0) return;
    const bool is_ours = sent_by_our_user(message);
    if (size == sizeof raw.sync) pass_on(raw.sync, message, is_ours);
    if (!is_ours) continue;
    if (size == sizeof raw.crash) {
      on_crash_({crash_from(raw.crash), raw.crash.session, raw.crash.local_rank});
    } else if (size == sizeof raw.variables && on_variables) {
      on_variables(raw.variables);
    } else if (size == sizeof raw.stacks && on_stack) {
      on_stack(raw.stacks.pid, std::string(field_text(raw.stacks.text)));
    }
  }
}

void CrashListener::pass_on(const capture::SyncRequest& request, const msghdr& message,
                            bool is_ours) {
  const auto answer = [fd = watch_->fd(), sender = *static_cast<sockaddr_un*>(message.msg_name),
                       size = message.msg_namelen](int32_t error) {
    ::sendto(fd, &error, sizeof error, MSG_DONTWAIT, reinterpret_cast<const sockaddr*>(&sender),
             size);
  };
  is_ours&& on_sync ? on_sync(request.device, request.inode, answer) : answer(EINVAL);
}

Sender identify_sender(int pid, unsigned uid) {
  const auto process = pid > 0 ? os::read_process(pid) : std::nullopt;
  return {pid, uid, process ? process->name : ""};
}

}  // namespace ddprun
