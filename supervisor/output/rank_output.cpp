#include "supervisor/output/rank_output.h"

#include <fcntl.h>

#include "supervisor/os/files.h"
#include "supervisor/os/terminal.h"

namespace ddprun {
namespace {

os::Fd open_for_append(const std::string& path) {
  return os::Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
}

bool goes_straight_to_console(const StreamSpec& spec) {
  return spec.on_console && spec.log_path.empty();
}

OpenedStreams::Ends open_stream(const StreamSpec& spec, std::optional<int> terminal,
                                bool observed) {
  if (spec.inherited) return {};
  if (os::Fd log = spec.log_path.empty() ? os::Fd() : open_for_append(spec.log_path)) {
    const off_t start = ::lseek(log.get(), 0, SEEK_END);
    const bool followed = spec.on_console || observed;
    os::Fd reader(followed ? ::open(spec.log_path.c_str(), O_RDONLY | O_CLOEXEC) : -1);
    return {std::move(log), std::move(reader), start};
  }
  const bool is_lost = !spec.log_path.empty() && !spec.on_console;
  const auto loss = is_lost ? std::optional(os::errno_error(spec.log_path)) : std::nullopt;
  auto pipe = spec.on_console && terminal ? os::make_terminal_like(*terminal) : os::make_pipe();
  if (!pipe) return {};
  return {std::move(pipe->write), std::move(pipe->read), std::nullopt, loss};
}

}  // namespace

std::shared_ptr<FilteredLog> open_filtered_log(const FilterSpec& spec) {
  if (spec.needles.empty() || spec.path.empty()) return nullptr;
  return std::make_shared<FilteredLog>(
      FilteredLog{spec.path, open_for_append(spec.path), spec.needles});
}

OpenedStreams::OpenedStreams(RankStreams streams, const ConsoleLayout& console, bool observed)
    : spec(std::move(streams)),
      merged(console.merged && goes_straight_to_console(spec.out) &&
             goes_straight_to_console(spec.err)),
      out(merged ? Ends{} : open_stream(spec.out, console.out_terminal, observed)),
      err(open_stream(spec.err, console.err_terminal, observed)) {}

os::Stdio OpenedStreams::stdio() const {
  return {(merged ? err : out).write.get(), err.write.get()};
}

void OpenedStreams::close_write_ends() {
  out.write.reset();
  err.write.reset();
}

RankOutput::RankOutput(const OutputRoutes& routes, OpenedStreams streams) {
  const RankStreams& spec = streams.spec;
  out_ = relay(
      routes, spec.out, std::move(streams.out),
      {.console = &routes.console.out(), .prefix = spec.prefix, .filtered = routes.filtered_out});
  err_ = relay(
      routes, spec.err, std::move(streams.err),
      {.console = &routes.console.err(), .prefix = spec.prefix, .filtered = routes.filtered_err});
}

RankOutput::Stream RankOutput::relay(const OutputRoutes& routes, const StreamSpec& spec,
                                     OpenedStreams::Ends ends, LogFollowers::Log log) {
  if (routes.make_observer)
    log.observer = routes.make_observer(log.console == &routes.console.err());
  if (!spec.on_console) {
    log.console = nullptr;
    log.filtered = nullptr;
  }
  if (ends.loss) routes.console.note_loss(ends.loss->message);
  if (!ends.log_start) {
    if (!ends.read) return {};
    return {std::make_unique<PipedStream>(routes.loop, std::move(ends.read), log.console,
                                          std::move(log.observer))};
  }
  log.path = spec.log_path;
  log.file = std::move(ends.read);
  log.start = *ends.log_start;
  const bool is_followed = static_cast<bool>(log.file);
  if (is_followed) routes.followers.follow(std::move(log));
  return {.in_log = {
              .log_path = spec.log_path, .log_start = *ends.log_start, .is_followed = is_followed}};
}

void RankOutput::each_pipe(const std::function<void(PipedStream&)>& action) {
  if (out_.pipe) action(*out_.pipe);
  if (err_.pipe) action(*err_.pipe);
}

void RankOutput::drain() { each_pipe(&PipedStream::drain); }
void RankOutput::follow_window_size() { each_pipe(&PipedStream::follow_window_size); }

void RankOutput::release_unfinished(std::vector<PipedStream::Unfinished>& into) {
  each_pipe([&](PipedStream& pipe) {
    if (auto unfinished = pipe.release()) into.push_back(std::move(*unfinished));
  });
}

}  // namespace ddprun
