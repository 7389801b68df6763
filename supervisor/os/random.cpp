#include "supervisor/os/random.h"

#include <boost/uuid/random_generator.hpp>
#include <boost/uuid/uuid_io.hpp>
#include <random>
#include <string_view>

namespace ddprun::os {

std::string random_name(size_t length) {
  constexpr std::string_view kAlphabet = "abcdefghijklmnopqrstuvwxyz0123456789";
  thread_local std::random_device source;
  std::uniform_int_distribution<size_t> pick(0, kAlphabet.size() - 1);
  std::string name(length, '\0');
  for (char& letter : name) letter = kAlphabet[pick(source)];
  return name;
}

std::string random_uuid() { return to_string(boost::uuids::random_generator()()); }

}  // namespace ddprun::os
