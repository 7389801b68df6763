#include "launcher/watch/node_watch.h"

#include <algorithm>
#include <cmath>

#include "launcher/watch/gpu_loads.h"
#include "supervisor/diagnosis/model/exchange.h"

namespace ddprun {
namespace {

using capture::ReaderRequest;

constexpr std::chrono::seconds kRecordWorkDeadline{20};
constexpr std::chrono::seconds kGpuLoadDeadline{10};
constexpr int kUnansweredTurns = 4;
constexpr double kPollsPerHangTimeout = 16;
constexpr double kShortestPollSeconds = 0.1;
constexpr size_t kMaxStacksBytes = 64 << 10;
// Writing out and reading a megabyte of entries takes some 50 ms.
constexpr double kRestSecondsPerMegabyte = 12;

std::chrono::duration<double> poll_interval(const JobSpec& spec) {
  const auto interval = turn_interval(spec.watch.value_or(WatchSpec{}));
  if (!spec.hang_timeout) return interval;
  const std::chrono::duration<double> timeout = *spec.hang_timeout;
  return std::clamp<std::chrono::duration<double>>(
      timeout / kPollsPerHangTimeout, std::chrono::duration<double>(kShortestPollSeconds),
      interval);
}

}  // namespace

NodeWatch::NodeWatch(const Services& services, const JobSpec& spec, Attempt& attempt,
                     int first_rank, NodeWatchListener listener)
    : services_(services),
      spec_(spec),
      attempt_(attempt),
      first_rank_(first_rank),
      listener_(std::move(listener)),
      interval_(poll_interval(spec)),
      ranks_(spec.local_ranks),
      timer_(services.loop),
      worker_(services.loop),
      status_worker_(services.loop),
      stacks_(services.loop),
      status_(services.loop, [this](auto reply) { describe_ranks(std::move(reply)); }) {
  attempt.readers().on_moved = [this](int local_rank) { on_moved(local_rank); };
  if (spec.watch) {
    raised_.emplace(services.loop, attempt, spec.watch->patience, listener_.on_local_finding);
  }
  if (!spec.watch && !spec.hang_timeout) return;
  timer_.start(std::chrono::ceil<os::Clock::duration>(interval_), [this] { tick(); });
}

void NodeWatch::tick() {
  if (attempt_.stopping()) return;
  timer_.start(std::chrono::ceil<os::Clock::duration>(interval_), [this] { tick(); });
  // A pause of the launcher's own, or of the whole container, is no stall.
  const auto now = os::Clock::now();
  const double elapsed =
      std::min<std::chrono::duration<double>>(now - std::exchange(ticked_at_, now), 2 * interval_)
          .count();
  // The next move may be noticed a whole poll late, so this one counts for as long.
  if (std::exchange(has_moved_, false)) attempt_.note_collectives();
  for (size_t i = 0; i < ranks_.size(); ++i) {
    ranks_[i].still_for += elapsed;
    const auto pid = attempt_.readers().pid_of(static_cast<int>(i));
    if (pid && spec_.watch) ranks_[i].waits.look_at(*pid);
  }
  attempt_.readers().poll();
  if (!spec_.watch) return;
  if (now >= share_due_) share(0);

  if (still_for() < spec_.watch->patience / 2) {
    earlier_work_.reset();
  } else if (!earlier_work_ && !worker_.busy() && !worker_.stuck()) {
    worker_.run(
        kRecordWorkDeadline, [ranks = attempt_.ranks().records()] { return sample_work(ranks); },
        [this](auto sample) { earlier_work_ = std::move(sample); });
  }
}

void NodeWatch::on_moved(int local_rank) {
  ranks_[local_rank].still_for = 0;
  ranks_[local_rank].has_counters = ranks_[local_rank].has_advanced = has_moved_ = true;
  attempt_.note_collectives();
}

double NodeWatch::still_for() const {
  return std::ranges::min(ranks_, {}, &Rank::still_for).still_for;
}

void NodeWatch::fetch_records(double still_seconds, std::function<void(ReaderAnswers)> done) {
  const auto request_for = [&](int local_rank) {
    // Until its counters have been read, the time is that of its start-up, which may just be over.
    const Rank& rank = ranks_[local_rank];
    return rank.has_counters && rank.still_for > still_seconds ? ReaderRequest::all_entries
                                                               : ReaderRequest::host_entries;
  };
  attempt_.readers().fetch(request_for, std::move(done));
}

void NodeWatch::share(int64_t turn) {
  share_due_ = os::Clock::now() + std::chrono::ceil<os::Clock::duration>(
                                      kUnansweredTurns * turn_interval(*spec_.watch));
  NodeLook look{turn,
                has_heard_,
                wall_clock_seconds(),
                first_rank_,
                spec_.local_ranks,
                still_for(),
                std::exchange(answer_, std::nullopt)};
  std::string text = encode_look(look);
  if (text.size() > rdzv::kMaxPayloadBytes) {
    look.answer = WatchAnswer{look.answer->number};
    text = encode_look(look);
  }
  listener_.share(std::move(text));
}

void NodeWatch::hear(const std::string& payload) {
  const auto call = decode_call(payload);
  if (!call || !spec_.watch || attempt_.stopping()) return;
  has_heard_ = true;
  share(call->turn);
  for (const Finding& finding : call->findings) {
    const int64_t local_rank = int64_t{finding.rank.value_or(0)} - first_rank_;
    Finding warning = finding;
    warning.severity = Severity::warning;
    listener_.on_finding(warning, local_rank >= 0 && local_rank < spec_.local_ranks);
  }
  if (call->stall_lasted) listener_.on_stall_ended({*call->stall_lasted});
  const auto& question = call->question;
  if (!question || std::exchange(last_question_, question->number) == question->number) return;
  if (question->topic == WatchTopic::records) answer_records(question->number);
  if (question->topic == WatchTopic::stacks) answer_stacks(*question);
  if (question->topic == WatchTopic::pace) answer_pace(question->number);
}

void NodeWatch::add_stack(pid_t pid, std::string_view dump) {
  stacks_.add_stack(pid, dump);
  if (raised_) raised_->add_stack(pid, dump);
}

void NodeWatch::answer_records(int64_t number) {
  const auto on_answers = [this, number](ReaderAnswers answers) {
    const auto read = [number, answers = std::move(answers), ranks = attempt_.ranks().records(),
                       before = earlier_work_, watch = *spec_.watch] {
      std::pair result(WatchAnswer{number}, sample_work(ranks));
      for (const RankRecord& rank : with_files(ranks)) {
        RankReply& reply = result.first.records.emplace_back(
            RankReply{.rank = *rank.outcome.rank, .has_left = rank.outcome.exit_code == 0});
        const auto answer = answers.find(*rank.outcome.local_rank);
        if (answer != answers.end()) reply.record = answer->second.contents().record;
        const auto line = rank.tails.last_line();
        reply.is_working =
            rank.alive && ((line && line->age_seconds < watch.patience / 2) ||
                           (watch.spares_busy_ranks &&
                            (!before || has_worked(reply.rank, *before, result.second))));
      }
      return result;
    };
    if (worker_.stuck()) return;
    worker_.run(kRecordWorkDeadline, read, [this](auto result) {
      if (result) std::tie(answer_, earlier_work_) = std::move(*result);
    });
  };
  fetch_records(spec_.watch->patience / 2, on_answers);
}

void NodeWatch::answer_stacks(const WatchQuestion& question) {
  auto ranks = attempt_.ranks().records();
  std::erase_if(ranks, [&](const RankRecord& rank) {
    return std::ranges::count(question.ranks, *rank.outcome.rank) == 0;
  });
  answer_ = ranks.empty() ? std::optional(WatchAnswer{question.number}) : std::nullopt;
  if (ranks.empty()) return;
  stacks_.start(
      std::move(ranks), [this, number = question.number](std::vector<StackLook::Seen> seen) {
        Evidence evidence;
        for (StackLook::Seen& each : seen) evidence.ranks.push_back(std::move(each.rank));
        answer_ = {.number = number, .stacks = encode_evidence(evidence, kMaxStacksBytes)};
      });
}

void NodeWatch::answer_pace(int64_t number) {
  const auto on_answers = [this, number](ReaderAnswers answers) {
    WatchAnswer answer{number};
    for (const auto& [local_rank, unused] : answers) {
      Rank& rank = ranks_[local_rank];
      PaceSample& sample = answer.pace.emplace_back(
          PaceSample{first_rank_ + local_rank, std::exchange(rank.has_advanced, false)});
      std::tie(sample.cpu_wait, sample.io_wait) = rank.waits.take_shares();
    }
    const auto read = [answer, answers = std::move(answers), first = first_rank_]() mutable {
      for (PaceSample& sample : answer.pace) {
        const ReaderAnswer& said = answers.at(sample.rank - first);
        RecorderContents contents = said.contents();
        sample.times = std::move(contents.times);
        sample.transfers = contents.transfers;
        double megabytes = 0;
        for (const std::string& dump : said.dumps)
          megabytes += static_cast<double>(dump.size()) / 1e6;
        answer.rest_seconds = std::max(answer.rest_seconds, megabytes * kRestSecondsPerMegabyte);
      }
      return answer;
    };
    if (worker_.stuck()) return;
    worker_.run(kRecordWorkDeadline, read, [this](auto result) {
      if (result) add_gpus(std::move(*result));
    });
  };
  // A rank that is alone in its job has nobody to keep waiting.
  if (spec_.local_ranks == 1 && spec_.rendezvous.max_nodes == 1) return on_answers({});
  attempt_.readers().fetch([](int) { return ReaderRequest::host_entries; }, on_answers);
}

void NodeWatch::add_gpus(WatchAnswer answer) {
  if (!has_gpus_ || answer.pace.empty() || attempt_.stopping()) {
    answer_ = std::move(answer);
    return;
  }
  std::vector<pid_t> pids;
  pids.reserve(ranks_.size());
  for (int i = 0; i < spec_.local_ranks; ++i)
    pids.push_back(attempt_.readers().pid_of(i).value_or(0));
  gpu_query_.emplace(
      services_.loop, services_.reaper, kGpuLoadDeadline,
      [&](const os::ChildTask::Say&) {
        return encode_gpu_loads(read_gpu_loads(pids, spec_.environment));
      },
      [](const std::string&) {},
      [this, answer = std::move(answer)](const std::optional<std::string>& result) mutable {
        const GpuLoads loads = result ? decode_gpu_loads(*result) : GpuLoads();
        has_gpus_ = !loads.empty();
        for (PaceSample& sample : answer.pace) {
          const size_t local_rank = sample.rank - first_rank_;
          if (local_rank < loads.size()) sample.gpu = loads[local_rank];
        }
        answer_ = std::move(answer);
      });
}

void NodeWatch::describe_ranks(CollectivesServer::Reply reply) {
  fetch_records(2 * interval_.count(), [this, reply = std::move(reply)](ReaderAnswers answers) {
    status_worker_.run(
        kRecordWorkDeadline,
        [answers = std::move(answers), first = first_rank_, count = spec_.local_ranks] {
          return group_collectives(answers, first, count);
        },
        [reply](const auto& groups) { reply(groups.value_or(std::vector<CollectiveGroup>())); });
  });
}

}  // namespace ddprun
