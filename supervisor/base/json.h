// JSON for structs and enums that Boost.Describe lists. The keys are the members' names.
#pragma once

#include <algorithm>
#include <boost/describe.hpp>
#include <boost/mp11/algorithm.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace ddprun::codec {

using Json = nlohmann::ordered_json;

/// Calls `field(key, member)` for each listed member.
template <typename T>
void for_each_field(T& value, auto&& field) {
  using Members =
      boost::describe::describe_members<std::remove_const_t<T>, boost::describe::mod_public>;
  boost::mp11::mp_for_each<Members>(
      [&](auto member) { field(member.name, value.*member.pointer); });
}

/// Its text is the path of the offending key.
struct BadField : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename T>
constexpr bool kIsOptional = false;
template <typename T>
constexpr bool kIsOptional<std::optional<T>> = true;
template <typename T>
constexpr bool kIsVector = false;
template <typename T>
constexpr bool kIsVector<std::vector<T>> = true;

template <typename T>
Json write(const T& value) {
  if constexpr (kIsOptional<T>) {
    return value ? write(*value) : Json();
  } else if constexpr (kIsVector<T>) {
    Json array = Json::array();
    for (const auto& item : value) array.push_back(write(item));
    return array;
  } else if constexpr (std::is_enum_v<T>) {
    return boost::describe::enum_to_string(value, "");
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else {
    Json object = Json::object();
    for_each_field(value,
                   [&](const char* key, const auto& member) { object[key] = write(member); });
    return object;
  }
}

/// A missing key leaves its member as it is, and an unknown key is skipped. Throws BadField.
template <typename AnyJson, typename T>
void read(const AnyJson& json, T& value, const std::string& path) {
  const auto require = [&](bool holds) {
    if (!holds) throw BadField(path);
  };
  if constexpr (kIsOptional<T>) {
    if (!json.is_null()) read(json, value.emplace(), path);
  } else if constexpr (kIsVector<T>) {
    require(json.is_array());
    for (const AnyJson& item : json) read(item, value.emplace_back(), path);
  } else if constexpr (std::is_enum_v<T>) {
    require(json.is_string());
    require(boost::describe::enum_from_string(json.template get_ref<const std::string&>().c_str(),
                                              value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    require(json.is_string() || json.is_null());
    if (json.is_string()) value = json.template get<std::string>();
  } else if constexpr (std::is_same_v<T, bool>) {
    require(json.is_boolean());
    value = json.template get<bool>();
  } else if constexpr (std::is_floating_point_v<T>) {
    require(json.is_number());
    value = json.template get<T>();
  } else if constexpr (std::is_same_v<T, char>) {
    int code = 0;
    read(json, code, path);
    value = static_cast<char>(code);
  } else if constexpr (std::is_integral_v<T>) {
    require(json.is_number_integer());
    require(json.is_number_unsigned() ? std::in_range<T>(json.template get<uint64_t>())
                                      : std::in_range<T>(json.template get<int64_t>()));
    value = json.template get<T>();
  } else {
    require(json.is_object());
    for_each_field(value, [&](const char* key, auto& member) {
      const auto found = json.find(key);
      if (found != json.end()) read(*found, member, path.empty() ? key : path + "." + key);
    });
  }
}

constexpr int kMaxDepth = 64;
constexpr int kMaxKeys = 1024;

/// Printing JSON recurses, and an ordered object finds its keys by walking them.
bool within_limits(std::string_view text);

/// The result `is_discarded()` if the text is not JSON or is beyond the limits.
Json parse(std::string_view text);

/// Always ASCII, whatever bytes the strings hold.
std::string dump(const Json& json, int indent);

/// A value on its way to another process. Unlike JSON text, this keeps any bytes in a string.
template <typename T>
std::string pack(const T& value) {
  std::string bytes;
  Json::to_cbor(write(value), bytes);
  return bytes;
}

/// Only for bytes that `pack` made in a process of our own: nesting is not limited.
template <typename T>
std::optional<T> unpack(std::string_view bytes) {
  T value{};
  try {
    read(Json::from_cbor(bytes), value, "");
  } catch (const std::exception&) {
    return std::nullopt;
  }
  return value;
}

}  // namespace ddprun::codec
