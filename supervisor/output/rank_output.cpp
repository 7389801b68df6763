#include "supervisor/output/rank_output.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "supervisor/base/strings.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

os::Fd open_for_append(const std::string& path) {
  return os::Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
}

bool goes_straight_to_console(const StreamSpec& spec) {
  return spec.on_console && spec.log_path.empty();
}

}  // namespace

std::shared_ptr<FilteredLog> open_filtered_log(const FilterSpec& spec) {
  if (spec.needles.empty() || spec.path.empty()) return nullptr;
  return std::make_shared<FilteredLog>(FilteredLog{open_for_append(spec.path), spec.needles});
}

RankOutput::RankOutput(const OutputRoutes& routes, const RankSpec& spec)
    : followers_(&routes.followers),
      merged_(routes.console.merged() && goes_straight_to_console(spec.out) &&
              goes_straight_to_console(spec.err)) {
  if (!merged_) {
    out_ =
        open_stream(routes, spec.out,
                    {spec.out.log_path, &routes.console.out(), spec.prefix, routes.filtered_out});
  }
  err_ = open_stream(routes, spec.err,
                     {spec.err.log_path, &routes.console.err(), spec.prefix, routes.filtered_err});
}

RankOutput::Stream RankOutput::open_stream(const OutputRoutes& routes, const StreamSpec& spec,
                                           LogFollowers::Log log) {
  if (!spec.on_console) {
    log.console = nullptr;
    log.filtered = nullptr;
  }
  if (routes.make_observer) log.observer = routes.make_observer();
  Stream stream;
  if (spec.inherited) return stream;
  if (!spec.log_path.empty()) stream.write_end = open_for_append(spec.log_path);
  if (stream.write_end) {
    stream.log_path = spec.log_path;
    stream.log_start = ::lseek(stream.write_end.get(), 0, SEEK_END);
    if (log.console != nullptr || log.observer) routes.followers.follow(std::move(log));
  } else if (auto opened = PipedStream::open(routes.loop, log.console, std::move(log.observer))) {
    stream.pipe = std::move(opened->stream);
    stream.write_end = std::move(opened->write_end);
  }
  return stream;
}

os::Stdio RankOutput::stdio() const {
  return {(merged_ ? err_ : out_).write_end.get(), err_.write_end.get()};
}

void RankOutput::close_write_ends() {
  out_.write_end.reset();
  err_.write_end.reset();
}

void RankOutput::each_pipe(const std::function<void(PipedStream&)>& action) {
  if (out_.pipe) action(*out_.pipe);
  if (err_.pipe) action(*err_.pipe);
}

void RankOutput::drain() { each_pipe(&PipedStream::drain); }
void RankOutput::follow_window_size() { each_pipe(&PipedStream::follow_window_size); }

void RankOutput::mute() {
  each_pipe(&PipedStream::mute);
  if (!err_.log_path.empty()) followers_->end(err_.log_path);
}

void RankOutput::release_unfinished(std::vector<PipedStream::Unfinished>& into) {
  each_pipe([&](PipedStream& pipe) {
    if (auto unfinished = pipe.release()) into.push_back(std::move(*unfinished));
  });
}

std::optional<RankOutput::LastLine> RankOutput::last_line() const {
  const auto out_age = out_.age_seconds();
  const auto err_age = err_.age_seconds();
  if (!out_age && !err_age) return std::nullopt;
  const bool out_is_newer = out_age && (!err_age || *out_age < *err_age);
  const std::string tail = (out_is_newer ? out_ : err_).tail();
  const std::string_view text = trim(tail);
  return LastLine{std::string(text.substr(text.find_last_of("\r\n") + 1)),
                  out_is_newer ? *out_age : *err_age};
}

std::string RankOutput::Stream::tail() const {
  if (pipe) return pipe->tail();
  struct stat info{};
  if (log_path.empty() || ::stat(log_path.c_str(), &info) != 0) return "";
  const uint64_t size = info.st_size;
  const uint64_t ours = size >= log_start ? size - log_start : size;
  return os::read_file_end(log_path, std::min<uint64_t>(ours, kTailBytes)).value_or("");
}

std::optional<double> RankOutput::Stream::age_seconds() const {
  using Seconds = std::chrono::duration<double>;
  if (pipe && pipe->last_output()) return Seconds(os::Clock::now() - *pipe->last_output()).count();
  struct stat info{};
  if (log_path.empty() || ::stat(log_path.c_str(), &info) != 0 ||
      static_cast<uint64_t>(info.st_size) == log_start) {
    return std::nullopt;
  }
  const Seconds now = std::chrono::system_clock::now().time_since_epoch();
  return std::max(0.0, now.count() - info.st_mtim.tv_sec - info.st_mtim.tv_nsec / 1e9);
}

}  // namespace ddprun
