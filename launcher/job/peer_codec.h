// Values on their way to another node, whose launcher is not trusted to keep to any limit.
#pragma once

#include "supervisor/base/json.h"

namespace ddprun {

template <typename T>
std::string encode_for_peer(const T& value) {
  return codec::dump(codec::write(value), -1);
}

template <typename T>
std::optional<T> decode_from_peer(std::string_view text) {
  T value{};
  try {
    codec::read(codec::parse(text), value, "");
  } catch (const codec::BadField&) {
    return std::nullopt;
  }
  return value;
}

}  // namespace ddprun
