#include "supervisor/base/json.h"

namespace ddprun::codec {

bool within_limits(std::string_view text) {
  std::vector<int> keys_at_depth(kMaxDepth + 1);
  // It keeps nothing: a parser with a callback takes quadratic time over an array that it keeps.
  const auto count = [&](int depth, Json::parse_event_t event, const Json&) {
    using enum Json::parse_event_t;
    if (event == object_start || event == array_start) {
      if (depth >= kMaxDepth) throw BadField("");
      keys_at_depth[depth + 1] = 0;
    }
    if (event == key && ++keys_at_depth[depth] > kMaxKeys) throw BadField("");
    return false;
  };
  try {
    std::ignore = Json::parse(text, count, /*allow_exceptions=*/false);
  } catch (const BadField&) {
    return false;
  }
  return true;
}

Json parse(std::string_view text) {
  if (!within_limits(text)) return Json::value_t::discarded;
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace ddprun::codec
