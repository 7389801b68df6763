#include "supervisor/diagnosis/collectives/pickle.h"

#include <fmt/format.h>

#include <bit>
#include <stdexcept>
#include <unordered_map>
#include <vector>

namespace ddprun {
namespace {

struct BadPickle : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Values refer to each other by index, as a pickle may use one many times, or inside itself.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes)
      : bytes_(bytes), budget_(kGrowth * bytes.size() + kLeastBudget) {}

  codec::Json read() {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) run(code);
    return expand(top(), 0);
  }

 private:
  // A dump refers to each frame, of some 200 bytes, with two bytes.
  static constexpr size_t kGrowth = 100;
  static constexpr size_t kLeastBudget = 1 << 16;
  static constexpr size_t kMaxBudget = 512 << 20;

  struct Value {
    codec::Json plain;          // or an empty list or dictionary
    std::vector<size_t> items;  // of a dictionary, keys and values in turn
  };

  void run(char code) {
    switch (code) {
      case '\x80':
        take(1);
        return;  // the protocol
      case '\x95':
        take(8);
        return;  // a frame's size
      case 'N':
        return push(nullptr);
      case '\x88':
        return push(true);
      case '\x89':
        return push(false);
      case 'K':
        return push(number(1));
      case 'M':
        return push(number(2));
      case 'J':
        return push(signed_number(4));
      case '\x8a':
        return push(signed_number(number(1)));
      case 'G':
        return push(std::bit_cast<double>(__builtin_bswap64(number(8))));
      case 'X':
        return push(take(number(4)));
      case '\x8c':
        return push(take(number(1)));
      case '}':
        return push(codec::Json::object());
      case ']':
      case ')':
        return push(codec::Json::array());
      case '(':
        return marks_.push_back(stack_.size());
      case 't':
        return push_tuple(take_from(last_mark()));
      case '\x85':
        return push_tuple(take_from(stack_.size() - 1));
      case '\x86':
        return push_tuple(take_from(stack_.size() - 2));
      case '\x87':
        return push_tuple(take_from(stack_.size() - 3));
      case 'a':
        return add_items(take_from(stack_.size() - 1));
      case 's':
        return add_items(take_from(stack_.size() - 2));
      case 'e':
      case 'u':
        return add_items(take_from(last_mark()));
      case 'q':
        return remember(number(1));
      case 'r':
        return remember(number(4));
      case '\x94':
        return remember(memo_.size());
      case 'h':
        return recall(number(1));
      case 'j':
        return recall(number(4));
      default:
        throw BadPickle(fmt::format("it holds more than plain data (pickle opcode {:#04x})",
                                    static_cast<unsigned char>(code)));
    }
  }

  static void require(bool holds) {
    if (!holds) throw BadPickle("its pickle is cut short or damaged");
  }

  std::string_view take(size_t count) {
    require(count <= bytes_.size());
    return std::exchange(bytes_, bytes_.substr(count)).substr(0, count);
  }

  uint64_t number(size_t size) {
    require(size <= sizeof(uint64_t));
    uint64_t value = 0;
    int shift = -8;
    for (const unsigned char byte : take(size)) value |= uint64_t{byte} << (shift += 8);
    return value;
  }

  int64_t signed_number(size_t size) {
    const uint64_t value = number(size);
    const size_t unused = 64 - 8 * size;
    return size == 0 ? 0 : static_cast<int64_t>(value << unused) >> unused;
  }

  void push(codec::Json plain) {
    spend(sizeof(Value));
    stack_.push_back(values_.size());
    values_.push_back({std::move(plain)});
  }

  size_t top() const {
    require(!stack_.empty());
    return stack_.back();
  }

  size_t last_mark() {
    require(!marks_.empty());
    const size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  std::vector<size_t> take_from(size_t first) {
    require(first <= stack_.size());
    std::vector<size_t> taken(stack_.begin() + static_cast<ptrdiff_t>(first), stack_.end());
    stack_.resize(first);
    return taken;
  }

  void push_tuple(const std::vector<size_t>& items) {
    push(codec::Json::array());
    add_items(items);
  }

  void add_items(const std::vector<size_t>& items) {
    Value& value = values_[top()];
    require(value.plain.is_array() || (value.plain.is_object() && items.size() % 2 == 0));
    value.items.insert(value.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t key) { memo_[key] = top(); }

  void recall(uint64_t key) {
    require(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  void spend(size_t bytes) {
    spent_ += bytes;
    if (spent_ > std::min(budget_, kMaxBudget)) throw BadPickle("its pickle unfolds to too much");
  }

  codec::Json expand(size_t index, int depth) {
    const Value& value = values_[index];
    require(depth < codec::kMaxDepth);
    codec::Json json = value.plain;
    spend(sizeof json + (json.is_string() ? json.get_ref<const std::string&>().size() : 0));
    for (size_t i = 0; i < value.items.size(); ++i) {
      codec::Json item = expand(value.items[i], depth + 1);
      if (json.is_array()) {
        json.push_back(std::move(item));
        continue;
      }
      require(json.size() < codec::kMaxKeys && (item.is_string() || item.is_number()));
      json[item.is_string() ? item.get<std::string>() : item.dump()] =
          expand(value.items[++i], depth + 1);
    }
    return json;
  }

  std::string_view bytes_;
  size_t budget_;
  size_t spent_ = 0;
  std::vector<Value> values_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, size_t> memo_;
};

}  // namespace

Result<codec::Json> read_pickle(std::string_view bytes) {
  try {
    return Unpickler(bytes).read();
  } catch (const BadPickle& problem) {
    return Error{problem.what()};
  }
}

}  // namespace ddprun
