#include "launcher/hosts/frames.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "supervisor/base/strings.h"

namespace ddprun::hosts {
namespace {

constexpr size_t kFrameHeaderBytes = 9;  // the kind, and the length in hexadecimal
constexpr size_t kMaxFrameBytes = 16 << 20;

}  // namespace

std::string Frame::encode() const {
  return fmt::format("{}{:08x}", static_cast<char>(kind), payload.size()) + payload;
}

void FrameReader::add(std::string_view bytes) {
  buffer_.erase(0, std::exchange(used_, 0));
  if (!broken_) buffer_ += bytes;
}

std::optional<Frame> FrameReader::next() {
  const std::string_view rest = std::string_view(buffer_).substr(used_);
  if (broken_ || rest.size() < kFrameHeaderBytes) return std::nullopt;
  const auto size = to_integer<size_t>(rest.substr(1, kFrameHeaderBytes - 1), 16);
  broken_ = !size || *size > kMaxFrameBytes;
  if (broken_ || rest.size() < kFrameHeaderBytes + *size) return std::nullopt;
  used_ += kFrameHeaderBytes + *size;
  return Frame{static_cast<Frame::Kind>(rest[0]),
               std::string(rest.substr(kFrameHeaderBytes, *size))};
}

std::optional<std::string> read_available(int fd) {
  char buffer[64 << 10];
  const ssize_t count = ::read(fd, buffer, sizeof buffer);
  if (count > 0) return std::string(buffer, count);
  return count < 0 && errno == EAGAIN ? std::optional<std::string>("") : std::nullopt;
}

}  // namespace ddprun::hosts
