#include "launcher/hosts/host_messages.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "supervisor/base/strings.h"

namespace ddprun::hosts {
namespace {

constexpr std::chrono::seconds kSameMessageWait{1};
constexpr size_t kMaxWaitingMessages = 256;
constexpr size_t kMaxHostsNamed = 4;

}  // namespace

std::string list_hosts(const std::vector<std::string>& names) {
  const size_t named = std::min(names.size(), kMaxHostsNamed);
  return fmt::format("{}{}", fmt::join(std::span(names).first(named), ", "),
                     named < names.size() ? fmt::format(" and {} more", names.size() - named) : "");
}

void HostMessages::add(size_t host, const std::string& lines) {
  auto same = std::ranges::find_if(waiting_, [&](const Message& message) {
    return message.lines == lines && !message.hosts.contains(host);
  });
  if (same == waiting_.end()) same = waiting_.insert(same, {lines, {}});
  same->hosts.insert(host);
  if (same->hosts.size() == hosts_.size()) {
    print(*same);
    waiting_.erase(same);
  }
  if (waiting_.empty() || waiting_.size() >= kMaxWaitingMessages) return flush();
  if (!timer_.pending()) timer_.start(kSameMessageWait, [this] { flush(); });
}

void HostMessages::flush() {
  timer_.cancel();
  for (const Message& message : std::exchange(waiting_, {})) print(message);
}

void HostMessages::print(const Message& message) {
  std::string lines = message.lines;
  if (message.hosts.size() < hosts_.size() && contains(lines, "\n")) {
    std::vector<std::string> names;
    for (const size_t host : message.hosts) names.push_back(hosts_[host].name);
    lines.insert(lines.find('\n'), fmt::format(" (on {})", list_hosts(names)));
  }
  console_.print(lines);
}

}  // namespace ddprun::hosts
