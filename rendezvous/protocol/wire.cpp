#include "rendezvous/protocol/wire.h"

#include <algorithm>
#include <tuple>
#include <type_traits>

namespace ddprun::rdzv {
namespace {

// Each type's fields in wire order, for reading and writing alike.
auto fields(Endpoint& v) { return std::tie(v.host, v.port); }
auto fields(Problem& v) { return std::tie(v.id, v.summary, v.evidence, v.fixes, v.host, v.port); }
auto fields(FactsGroup& v) { return std::tie(v.facts, v.hosts, v.count); }
auto fields(Assignment& v) {
  return std::tie(v.restart_count, v.node_rank, v.node_count, v.first_rank, v.world_size,
                  v.first_role_rank, v.role_world_size, v.master_addr, v.master_port,
                  v.launcher_serves_store);
}
auto fields(Decided& v) { return std::tie(v.next, v.payload); }
auto fields(msg::Hello& v) {
  return std::tie(v.id, v.job, v.round, v.in_round, v.probe, v.run_id, v.backend, v.min_nodes,
                  v.max_nodes, v.scheduler_step, v.node_rank, v.host, v.role, v.ranks, v.local_addr,
                  v.own_address, v.interfaces);
}
auto fields(msg::Ready& v) { return std::tie(v.after_round, v.facts); }
auto fields(msg::StoreOpened& v) { return std::tie(v.round, v.port, v.shared, v.problem); }
auto fields(msg::Fail& v) { return std::tie(v.round, v.payload); }
auto fields(msg::Silent& v) { return std::tie(v.round, v.silent); }
auto fields(msg::Finish& v) {
  return std::tie(v.round, v.succeeded, v.leaving, v.stopped, v.payload);
}
auto fields(msg::Welcome& v) {
  return std::tie(v.job, v.under_way, v.host, v.silence_warning, v.silence_limit);
}
auto fields(msg::OpenStore& v) { return std::tie(v.round, v.addresses); }
auto fields(msg::Start& v) { return std::tie(v.round, v.started.assignment, v.started.facts); }
auto fields(msg::Halt& v) { return std::tie(v.round, v.stop.why, v.stop.payload); }
auto fields(msg::RoundOver& v) { return std::tie(v.round, v.decided); }
auto fields(msg::Dropped& v) { return std::tie(v.reason); }
auto fields(msg::Abort& v) { return std::tie(v.problem); }
auto fields(msg::Refusal& v) { return std::tie(v.payload); }
auto fields(msg::Line& v) { return std::tie(v.text); }
auto fields(msg::Stalled& v) { return std::tie(v.round, v.clients); }
auto fields(JobRecord::Entry& v) { return std::tie(v.id, v.host); }
auto fields(JobRecord& v) {
  return std::tie(v.job, v.round, v.restarts, v.roster, v.round_over, v.decided);
}

constexpr auto last_value(Backend) { return Backend::etcd; }
constexpr auto last_value(Stop::Why) { return Stop::Why::resize; }
constexpr auto last_value(Decided::Next) { return Decided::Next::end; }

class WireWriter {
 public:
  void write(const std::string& text) {
    write(static_cast<uint32_t>(text.size()));
    bytes += text;
  }
  void write(Duration duration) { write(static_cast<uint32_t>(duration.count())); }
  template <typename T>
  void write(const std::vector<T>& items) {
    write(static_cast<uint32_t>(items.size()));
    for (const T& item : items) write(item);
  }
  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      write(static_cast<uint8_t>(value));
    } else if constexpr (std::is_integral_v<T>) {
      for (size_t i = 0; i < sizeof(T); ++i) {
        bytes += static_cast<char>(static_cast<uint64_t>(value) >> (8 * i));
      }
    } else if constexpr (!std::is_empty_v<T>) {
      std::apply([this](const auto&... field) { (write(field), ...); },
                 fields(const_cast<T&>(value)));
    }
  }

  std::string bytes;
};

class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}
  bool read_everything() const { return good_ && rest_.empty(); }

  void read(std::string& text) {
    const size_t size = next<uint32_t>();
    good_ = good_ && size <= kMaxPayloadBytes;
    text = take(size);
  }
  void read(Duration& duration) { duration = Duration(next<uint32_t>()); }
  template <typename T>
  void read(std::vector<T>& items) {
    for (auto left = next<uint32_t>(); left > 0 && good_; --left) read(items.emplace_back());
  }
  template <typename T>
  void read(T& value) {
    if constexpr (std::is_enum_v<T>) {
      const auto number = next<uint8_t>();
      good_ = good_ && number <= static_cast<uint8_t>(last_value(value));
      if (good_) value = static_cast<T>(number);
    } else if constexpr (std::is_integral_v<T>) {
      value = next<T>();
    } else if constexpr (!std::is_empty_v<T>) {
      std::apply([this](auto&... field) { (read(field), ...); }, fields(value));
    }
  }

  template <typename T>
  T next() {
    uint64_t value = 0;
    const std::string_view bytes = take(sizeof(T));
    for (size_t i = 0; i < bytes.size(); ++i) {
      value |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
    }
    return static_cast<T>(value);
  }

 private:
  std::string_view take(size_t size) {
    good_ = good_ && size <= rest_.size();
    const std::string_view bytes = rest_.substr(0, good_ ? size : 0);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  std::string_view rest_;
  bool good_ = true;
};

template <size_t Index = 0>
std::optional<Message> read_tagged(size_t tag, WireReader& reader) {
  if constexpr (Index == std::variant_size_v<Message>) {
    return std::nullopt;
  } else {
    if (tag != Index) return read_tagged<Index + 1>(tag, reader);
    std::variant_alternative_t<Index, Message> message;
    reader.read(message);
    return Message(std::move(message));
  }
}

/// The limits on what a coordinator keeps for every node, or passes on to all.
bool within_limits(const Message& message) {
  const auto fits = [](const std::string& name) { return name.size() <= kMaxNameBytes; };
  if (const auto* hello = std::get_if<msg::Hello>(&message)) {
    return hello->id != 0 && hello->ranks >= 0 && hello->ranks <= kMaxRanksPerNode &&
           fits(hello->run_id) && fits(hello->scheduler_step) && fits(hello->host) &&
           fits(hello->role) && fits(hello->local_addr) && fits(hello->own_address) &&
           hello->interfaces.size() <= kMaxInterfaces &&
           std::ranges::all_of(hello->interfaces, fits);
  }
  if (const auto* ready = std::get_if<msg::Ready>(&message)) {
    return ready->facts.size() <= kMaxFactsBytes;
  }
  if (const auto* line = std::get_if<msg::Line>(&message)) {
    return line->text.size() <= kMaxLineBytes;
  }
  const auto* stalled = std::get_if<msg::Stalled>(&message);
  return stalled == nullptr || stalled->clients.size() <= kMaxWaitingClients;
}

}  // namespace

std::string encode_frame(const Message& message) {
  WireWriter body;
  body.write(static_cast<uint8_t>(message.index()));
  std::visit([&](const auto& content) { body.write(content); }, message);
  WireWriter frame;
  frame.write(body.bytes);
  return std::move(frame.bytes);
}

size_t frame_body_size(std::string_view header) { return WireReader(header).next<uint32_t>(); }

std::optional<Message> decode_frame_body(std::string_view body) {
  WireReader reader(body);
  auto message = read_tagged(reader.next<uint8_t>(), reader);
  if (!message || !reader.read_everything() || !within_limits(*message)) return std::nullopt;
  return message;
}

std::string encode_record(const JobRecord& record) {
  WireWriter writer;
  writer.write(kProtocolVersion);
  writer.write(record);
  return std::move(writer.bytes);
}

std::optional<JobRecord> decode_record(std::string_view bytes) {
  WireReader reader(bytes);
  if (reader.next<uint8_t>() != kProtocolVersion) return std::nullopt;
  JobRecord record;
  reader.read(record);
  if (!reader.read_everything()) return std::nullopt;
  return record;
}

}  // namespace ddprun::rdzv
