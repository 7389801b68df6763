#include "launcher/watch/collectives_link.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "supervisor/base/json.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/standoff_wording.h"
#include "supervisor/os/random.h"
#include "supervisor/os/sockets.h"

namespace ddprun {
namespace {

constexpr size_t kMaxGroupsBytes = 200 << 10;  // fits a socket's default buffer
constexpr size_t kMaxGroupsShown = 256;
constexpr int kGroupsMilliseconds = 10'000;

std::string collectives_socket_prefix() {
  return fmt::format("ddprun-collectives-{}-", ::geteuid());
}

}  // namespace

std::vector<CollectiveGroup> group_collectives(const ReaderAnswers& answers, int first_rank,
                                               int local_ranks) {
  std::vector<CollectiveRecord> records(local_ranks);
  std::vector<Party> parties;
  std::map<std::string, std::vector<int>> unknown;
  for (int i = 0; i < local_ranks; ++i) {
    CollectiveRecord& record = records[i];
    record = answers.contains(i)
                 ? answers.at(i).contents().record
                 : CollectiveRecord{.gap = "it is in no process group, or has no reader"};
    parties.push_back({first_rank + i, &record});
    if (!record.is_whole())
      unknown[record.is_silent ? "there was no answer" : record.gap].push_back(first_rank + i);
  }
  std::vector<CollectiveGroup> groups;
  for (const Side& side : group_by_call(parties)) {
    if (groups.size() == kMaxGroupsShown) break;
    groups.push_back(side.call
                         ? CollectiveGroup{side.ranks, describe_side(side), side.call->operation,
                                           side.group->name, side.call->number, side.call->waits}
                         : CollectiveGroup{side.ranks, describe_side(side)});
  }
  for (const auto& [reason, ranks] : unknown)
    groups.push_back({ranks, fmt::format("no record from {}: {}", format_ranks(ranks), reason)});
  return groups;
}

CollectivesServer::CollectivesServer(os::EventLoop& loop, std::function<void(Reply)> describe)
    : describe_(std::move(describe)), retry_(loop) {
  os::Fd socket = os::bind_abstract(collectives_socket_prefix() + os::random_name(12), SOCK_STREAM);
  if (socket && ::listen(socket.get(), SOMAXCONN) == 0) {
    watch_.emplace(loop, std::move(socket), [this] { accept(); });
  }
}

void CollectivesServer::accept() {
  const auto client = std::make_shared<os::Fd>(
      ::accept4(watch_->fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (*client ? !os::peer_is_same_user(client->get()) : errno == EAGAIN) return;
  watch_->pause();
  // Out of descriptors, which must not make us spin.
  if (!*client) return retry_.start(std::chrono::seconds(1), [this] { watch_->resume(); });
  describe_([this, client](const std::vector<CollectiveGroup>& groups) {
    const std::string text = codec::dump(codec::write(groups), -1);
    ::send(client->get(), text.data(), text.size(), MSG_NOSIGNAL);
    client->reset();
    watch_->resume();
  });
}

std::map<int, std::vector<CollectiveGroup>> query_collectives() {
  std::map<int, std::vector<CollectiveGroup>> jobs;
  for (const std::string& name : os::list_abstract(collectives_socket_prefix())) {
    const os::Fd socket = os::connect_abstract(name);
    ucred launcher{};
    socklen_t size = sizeof launcher;
    if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &launcher, &size) != 0 ||
        launcher.uid != ::geteuid()) {
      continue;
    }
    std::string text(kMaxGroupsBytes, '\0');
    size_t filled = 0;
    for (pollfd readable{socket.get(), POLLIN, 0};
         ::poll(&readable, 1, kGroupsMilliseconds) == 1;) {
      const ssize_t count = ::read(socket.get(), text.data() + filled, text.size() - filled);
      if (count <= 0) break;
      filled += count;
    }
    try {
      codec::read(codec::parse(text.substr(0, filled)), jobs[launcher.pid], "");
    } catch (const codec::BadField&) {
      jobs.erase(launcher.pid);
    }
  }
  return jobs;
}

}  // namespace ddprun
