#include "launcher/record/status_link.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "supervisor/base/json.h"
#include "supervisor/base/text.h"
#include "supervisor/os/random.h"
#include "supervisor/os/sockets.h"

namespace ddprun {

BOOST_DESCRIBE_STRUCT(JobStatus, (),
                      (pid, id, command, interpreter, slurm_job, state, attempt, max_restarts,
                       node_rank, nodes, world_size, running_seconds))

namespace {

constexpr size_t kMaxLastLineBytes = 200;
constexpr size_t kMaxStatusBytes = 4 << 20;
constexpr size_t kOneSendBytes = 200 << 10;  // fits a socket's default buffer
constexpr int kAnswerMilliseconds = 2000;
constexpr std::chrono::seconds kLastLinesDeadline{1};

std::string status_socket_prefix() { return fmt::format("ddprun-status-{}-", ::geteuid()); }

/// Ranks go as bare lists, so that thousands fit in one send.
std::string encode_status(JobStatus job, size_t line_bytes) {
  job.id = printable(job.id);
  job.command = printable(job.command);
  codec::Json json = codec::write(job);
  codec::Json& ranks = json["ranks"] = codec::Json::array();
  for (const RankStatus& rank : job.ranks) {
    ranks.push_back({rank.rank, rank.local_rank, rank.pid, rank.alive});
    if (!rank.last_line || line_bytes == 0) continue;
    ranks.back().push_back(printable(rank.last_line->text, line_bytes));
    ranks.back().push_back(rank.last_line->age_seconds);
  }
  return codec::dump(json, -1);
}

/// `pid` is the launcher's, as we number it.
std::optional<JobStatus> decode_status(const std::string& text, int pid) {
  try {
    const codec::Json json = codec::parse(text);
    JobStatus job;
    codec::read(json, job, "");
    // A launcher in another pid namespace numbers its ranks in a way that means nothing here.
    const bool same_pids = std::exchange(job.pid, pid) == pid;
    for (const auto& rank : json.at("ranks")) {
      job.ranks.push_back(
          {rank.at(0), rank.at(1), same_pids ? rank.at(2).get<int>() : 0, rank.at(3)});
      if (rank.size() > 4) job.ranks.back().last_line = LastLine{rank.at(4), rank.at(5)};
    }
    return job;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

std::string read_answer_from(const os::Fd& socket) {
  std::string text;
  pollfd readable{socket.get(), POLLIN, 0};
  while (text.size() < kMaxStatusBytes && ::poll(&readable, 1, kAnswerMilliseconds) == 1) {
    char buffer[65536];
    const ssize_t count = ::read(socket.get(), buffer, sizeof buffer);
    if (count <= 0) break;
    text.append(buffer, count);
  }
  return text;
}

}  // namespace

StatusServer::StatusServer(os::EventLoop& loop, const JobSpec& spec,
                           std::function<Attempt*()> latest_attempt)
    : job_{.pid = ::getpid(),
           .id = spec.rendezvous.run_id,
           .command = spec.entry.target,
           .interpreter = spec.entry.interpreter,
           .slurm_job = printable(lookup(spec.environment, "SLURM_JOB_ID").value_or("")),
           .max_restarts = spec.rendezvous.max_restarts},
      latest_attempt_(std::move(latest_attempt)),
      retry_(loop),
      log_reader_(loop) {
  for (const std::string& argument : spec.entry.arguments) job_.command += " " + argument;
  os::Fd socket = os::bind_abstract(status_socket_prefix() + os::random_name(12), SOCK_STREAM);
  if (socket && ::listen(socket.get(), SOMAXCONN) == 0) {
    watch_.emplace(loop, std::move(socket), [this] { accept(); });
  }
}

void StatusServer::hear(const JobEvent& event) {
  if (const auto* changed = std::get_if<StateChanged>(&event)) state_ = changed->state;
  if (const auto* started = std::get_if<AttemptStarted>(&event)) {
    job_.attempt = started->place.restart_count;
    job_.node_rank = started->place.node_rank;
    job_.nodes = started->place.node_count;
    job_.world_size = started->place.world_size;
  }
}

void StatusServer::accept() {
  const auto client = std::make_shared<os::Fd>(
      ::accept4(watch_->fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!*client && errno != EAGAIN) {  // out of descriptors, which must not make us spin
    watch_->pause();
    retry_.start(std::chrono::seconds(1), [this] { watch_->resume(); });
  }
  if (!*client || !os::peer_is_same_user(client->get())) return;
  if (state_ < JobState::running || latest_attempt_() == nullptr) return answer(*client, {});
  const auto ranks = latest_attempt_()->ranks().records();
  if (log_reader_.stuck()) return answer(*client, ranks);
  watch_->pause();
  log_reader_.run(
      kLastLinesDeadline, [ranks] { return with_files(ranks); },
      [this, client, ranks](const auto& read) {
        answer(*client, read ? *read : ranks);
        watch_->resume();
      });
}

void StatusServer::answer(const os::Fd& client, const std::vector<RankRecord>& ranks) const {
  JobStatus job = job_;
  const bool stopping = state_ == JobState::running && latest_attempt_()->stopping();
  job.state = stopping ? "stopping" : boost::describe::enum_to_string(state_, "");
  job.running_seconds = std::chrono::duration<double>(os::Clock::now() - began_).count();
  for (const RankRecord& rank : ranks) job.ranks.push_back(rank.status());
  std::string text = encode_status(job, kMaxLastLineBytes);
  if (text.size() > kOneSendBytes) text = encode_status(job, 0);
  ::send(client.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

std::vector<JobStatus> query_launchers() {
  std::vector<JobStatus> jobs;
  for (const std::string& name : os::list_abstract(status_socket_prefix())) {
    const os::Fd socket = os::connect_abstract(name);
    ucred launcher{};
    socklen_t size = sizeof launcher;
    if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &launcher, &size) != 0 ||
        launcher.uid != ::geteuid()) {
      continue;
    }
    if (auto job = decode_status(read_answer_from(socket), launcher.pid)) {
      jobs.push_back(std::move(*job));
    } else if (const auto process = os::read_process(launcher.pid); process && !process->ended()) {
      jobs.push_back({.pid = launcher.pid, .state = "unresponsive"});
    }
  }
  std::ranges::sort(jobs, {}, &JobStatus::pid);
  return jobs;
}

}  // namespace ddprun
