// The launchers' own lines on the one console. What several hosts say is shown once.
#pragma once

#include <list>
#include <set>
#include <string>
#include <vector>

#include "launcher/hosts/host_file.h"
#include "supervisor/output/console.h"

namespace ddprun::hosts {

class HostMessages {
 public:
  HostMessages(os::EventLoop& loop, Console& console, const std::vector<Host>& hosts)
      : console_(console), hosts_(hosts), timer_(loop) {}

  /// Waits a moment for the other hosts. Unless all say the same, the hosts are named.
  void add(size_t host, const std::string& lines);
  void flush();

 private:
  struct Message {
    std::string lines;
    std::set<size_t> hosts;
  };
  void print(const Message& message);

  Console& console_;
  const std::vector<Host>& hosts_;
  std::list<Message> waiting_;
  os::Timer timer_;
};

/// "n1, n2", or "n1, n2, n3, n4 and 12 more".
std::string list_hosts(const std::vector<std::string>& names);

}  // namespace ddprun::hosts
