#include "rendezvous/protocol/wire.h"

#include <algorithm>
#include <boost/mp11/algorithm.hpp>
#include <boost/pfr/core.hpp>
#include <type_traits>

namespace ddprun::rdzv {
namespace {

constexpr int kDeepestNesting = 8;  // notes hold notes

constexpr auto last_value(Topic) { return kLastTopic; }
constexpr auto last_value(Subject) { return Subject::scheduler; }
constexpr auto last_value(Backend) { return Backend::etcd; }
constexpr auto last_value(Stop::Why) { return Stop::Why::resize; }
constexpr auto last_value(Decided::Next) { return Decided::Next::end; }

/// A struct travels as its fields, in the order in which they are declared.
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
  void write(const std::set<uint64_t>& items) { write(std::vector(items.begin(), items.end())); }
  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      write(static_cast<uint8_t>(value));
    } else if constexpr (std::is_integral_v<T>) {
      bytes += little_endian(value, sizeof(T));
    } else {
      boost::pfr::for_each_field(value, [&](const auto& field) { write(field); });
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
    good_ = ++depth_ <= kDeepestNesting && good_;
    for (auto left = next<uint32_t>(); left > 0 && good_; --left) read(items.emplace_back());
    --depth_;
  }
  void read(std::set<uint64_t>& items) {
    std::vector<uint64_t> list;
    read(list);
    items.insert(list.begin(), list.end());
  }
  template <typename T>
  void read(T& value) {
    if constexpr (std::is_enum_v<T>) {
      const auto number = next<uint8_t>();
      good_ = good_ && number <= static_cast<uint8_t>(last_value(value));
      if (good_) value = static_cast<T>(number);
    } else if constexpr (std::is_integral_v<T>) {
      value = next<T>();
    } else {
      boost::pfr::for_each_field(value, [&](auto& field) { read(field); });
    }
  }

  template <typename T>
  T next() {
    return static_cast<T>(from_little_endian(take(sizeof(T))));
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
  int depth_ = 0;
};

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
  if (const auto* opened = std::get_if<msg::StoreOpened>(&message)) return fits(opened->pass);
  if (const auto* ready = std::get_if<msg::Ready>(&message)) {
    return ready->facts.size() <= kMaxFactsBytes;
  }
  if (const auto* line = std::get_if<msg::Line>(&message)) {
    return line->note.detail.size() <= kMaxLineBytes;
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
  const size_t tag = reader.next<uint8_t>();
  if (tag >= std::variant_size_v<Message>) return std::nullopt;
  Message message;
  boost::mp11::mp_with_index<std::variant_size_v<Message>>(
      tag, [&](auto index) { reader.read(message.emplace<index>()); });
  if (!reader.read_everything() || !within_limits(message)) return std::nullopt;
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
