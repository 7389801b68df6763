#include "launcher/hosts/host_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <map>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"

namespace ddprun::hosts {
namespace {

constexpr int kMaxPort = 65535;

std::optional<Error> check_name(const std::string& name) {
  // ssh would take a leading dash for an option, and may hand the name to a shell.
  if (name.starts_with('-') || !boost::all(name, boost::is_alnum() || boost::is_any_of("._-@:%")))
    return Error{fmt::format("'{}' is not a host's name; write HOST slots=N", printable(name))};
  if (std::ranges::count(name, ':') != 1) return std::nullopt;
  return Error{fmt::format("'{}' could give slots or a port; write {} slots=N, or port=N", name,
                           name.substr(0, name.find(':')))};
}

std::optional<Error> read_setting(std::string_view setting, Host& host) {
  const size_t equals = std::min(setting.find('='), setting.size());
  const std::string key = boost::to_lower_copy(std::string(setting.substr(0, equals)));
  const auto number = to_integer(setting.substr(std::min(equals + 1, setting.size())));
  if (key == "max_slots" || key == "max-slots") return std::nullopt;
  if (key != "slots" && key != "port")
    return Error{fmt::format("'{}' is not understood; write HOST slots=N", printable(setting))};
  if (!number || *number < 0 || *number > kMaxPort)
    return Error{fmt::format("'{}' needs a whole number", printable(setting))};
  (key == "slots" ? host.slots : host.port) = number;
  return std::nullopt;
}

Result<Host> read_host(std::string_view line) {
  std::string plain;  // without the blanks around "="
  for (const std::string_view word : words(line)) {
    if (!plain.empty() && !plain.ends_with('=') && !word.starts_with('=')) plain += ' ';
    plain += word;
  }
  const auto fields = words(plain);
  Host host{std::string(fields[0])};
  if (auto error = check_name(host.name)) return *error;
  for (size_t i = 1; i < fields.size(); ++i) {
    if (auto error = read_setting(fields[i], host)) return *error;
  }
  return host;
}

}  // namespace

Result<std::vector<Host>> parse_host_file(std::string text) {
  if (text.size() > kMaxHostFileBytes)
    return Error{"it is larger than " + format_bytes(kMaxHostFileBytes)};
  if (contains(text, std::string_view("\0", 1)))
    return Error{"it is UTF-16, or not text; save it as UTF-8"};
  for (const auto& [saved, plain] :
       {std::pair("\ufeff", ""), {"\r\n", "\n"}, {"\r", "\n"}, {"\t", " "}, {"\u00a0", " "}})
    boost::replace_all(text, saved, plain);

  std::vector<Host> hosts;
  struct Seen {
    size_t index;
    bool gives_slots;
  };
  std::map<std::pair<std::string, std::optional<int>>, Seen> seen;
  int number = 0;
  for (std::string_view line : split(text, '\n')) {
    ++number;
    line = trim(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    const auto host = read_host(line);
    if (!host) return Error{fmt::format("line {}: {}", number, host.error().message)};
    const auto [first, is_new] =
        seen.try_emplace({host->name, host->port}, Seen{hosts.size(), host->slots.has_value()});
    if (is_new) {
      hosts.push_back(*host);
    } else if (host->slots || first->second.gives_slots) {
      return Error{
          fmt::format("line {}: {} is listed twice; give it one line", number, host->name)};
    } else {  // PBS and LSF write a host's name once for each slot
      std::optional<int>& slots = hosts[first->second.index].slots;
      slots = slots.value_or(1) + 1;
    }
  }
  std::erase_if(hosts, [](const Host& host) { return host.slots == 0; });
  if (hosts.empty()) return Error{"it lists no host with a slot; write HOST slots=N on each line"};
  if (hosts.size() > kMaxHosts) return Error{fmt::format("it lists more than {} hosts", kMaxHosts)};
  return hosts;
}

}  // namespace ddprun::hosts
