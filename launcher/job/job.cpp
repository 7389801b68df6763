#include "launcher/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "launcher/job/rendezvous_probes.h"
#include "launcher/job/site_rules.h"
#include "launcher/job/stalled_start.h"
#include "launcher/ranks/log_folder.h"
#include "launcher/ranks/rank_plan.h"
#include "supervisor/base/text.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/random.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr auto kRulesDeadline = 5s;
constexpr auto kLogFolderDeadline = 600s;
constexpr auto kTemporaryFolderDeadline = 15s;  // the job can do without that one
constexpr auto kStallLookDeadline = 15s;
constexpr auto kRemoveFifoDeadline = 2s;

}  // namespace

Job::Job(os::EventLoop& loop, JobProcesses& processes, JobSpec spec)
    : spec_(std::make_shared<const JobSpec>(std::move(spec))),
      policy_(*spec_, catalogue_,
              {os::Clock::now(), std::chrono::system_clock::now(), os::random_name(8)}),
      policy_timer_(loop),
      console_(loop),
      followers_(loop, console_),
      services_{loop, reaper_, console_, followers_, processes},
      signals_(loop, spec_->stop_signals, [this](const auto& signal) { on_signal(signal); }),
      messages_(console_, spec_->environment, spec_->log_events),
      status_(loop, *spec_, [this] { return attempt_.get(); }),
      final_report_(services_, messages_, *spec_, workspace_.run_folder),
      history_(loop, spec_->environment),
      hook_(loop, *spec_, remarks()),
      metrics_(
          loop, *spec_, [this] { return attempt_.get(); }, remarks()),
      worker_(loop),
      slurm_(loop, spec_, [this](auto event) { dispatch(std::move(event)); }),
      rank_environment_(common_environment(*spec_)) {
  if (spec_->rendezvous.step_only) messages_.share_console();
  rank_environment_[kJobVariable] = processes.job_mark();
  console_.on_loss([this](const std::string& where_and_why) { apply(OutputLost{where_and_why}); });
}

int Job::run(const Uplink& uplink) {
  console_.divert(uplink.print);
  final_report_.divert(uplink.report);
  final_report_.replace_stale_report(policy_.record().unfinished());
  spec_->environment.contains(kRulesVariable) ? read_rules() : prepare();
  services_.loop.run();
  std::vector<PipedStream::Unfinished> unfinished;
  if (attempt_ && exit_status_ == 0) {
    attempt_->ranks().each_output(
        [&](RankOutput& output) { output.release_unfinished(unfinished); });
  }
  relay_in_background(std::move(unfinished));
  return exit_status_;
}

void Job::read_rules() {
  worker_.run(
      kRulesDeadline, [spec = spec_] { return read_site_rules(spec->environment); },
      [this](std::optional<Rules> rules) {
        if (!rules) rules = Rules{.problems = {"all of DDPRUN_RULES: its folder does not answer"}};
        for (const std::string& problem : rules->problems) apply(Remark{"left out " + problem});
        catalogue_ = std::move(rules->catalogue);
        prepare();
      });
}

void Job::prepare() {
  if (spec_->crash_capture) {
    crashes_.emplace(services_.loop, [this](ReceivedCrash crash) {
      if (attempt_) attempt_->add_crash(std::move(crash));
    });
    console_sync_.emplace(services_.loop, services_.console);
    crashes_->on_sync = [this](dev_t device, ino_t inode, const auto& answer) {
      const auto request = [=, this] { console_sync_->request({device, inode}, answer); };
      attempt_ ? attempt_->when_started(request) : request();
    };
    crashes_->on_stack = [this](pid_t pid, const std::string& dump) {
      if (attempt_) attempt_->add_stack(pid, dump);
      if (watch_) watch_->add_stack(pid, dump);
      if (history_watch_) history_watch_->add_stack(pid, dump);
    };
    crashes_->on_variables = [this](const capture::Variables& variables) {
      if (attempt_) attempt_->add_variables(variables);
    };
  }
  const bool with_capture = crashes_ && !crashes_->socket_name().empty();
  const bool needs_folder = spec_->output.log_dir || spec_->output.needs_files();
  worker_.run(
      needs_folder ? kLogFolderDeadline : kTemporaryFolderDeadline,
      [spec = spec_, with_capture] { return make_workspace(*spec, with_capture); },
      [this](auto made) {
        on_prepared(made ? std::move(*made) : workspace_after_timeout(*spec_));
      });
  worker_.when_slow(
      [this] { apply(Remark{"waiting for the log folder or the temporary folder"}); });
}

void Job::on_prepared(Workspace workspace) {
  workspace_ = std::move(workspace);
  if (workspace_.wrote_termination_log) final_report_.empty_termination_log_on_success();
  std::ranges::for_each(workspace_.remarks, remarks());
  if (workspace_.capture_library) {
    enable_capture(rank_environment_, *workspace_.capture_library, crashes_->socket_name());
  } else if (crashes_) {
    messages_.trace(
        "crash capture is off: the program cannot load its library, or no folder can hold it");
  }
  if (workspace_.timer_fifo) {
    timer_file_.emplace(services_.loop, std::move(workspace_.timer_fifo),
                        [this](const auto& timer) { on_timer_expired(timer); });
    rank_environment_["TORCHELASTIC_TIMER_FILE"] = workspace_.timer_path;
  }
  dispatch_after_signals(
      JobPolicy::Prepared{workspace_.findings, workspace_.capture_library.has_value(),
                          spec_->output.needs_files() ? workspace_.run_folder : ""});
}

void Job::on_signal(const os::ReceivedSignal& signal) {
  const int number = signal.number;
  if (number == SIGCHLD) {
    if (crashes_) crashes_->read_pending();
    reaper_.reap();
    if (attempt_) attempt_->children_changed();
  } else if (number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT ||
             std::ranges::count(spec_->stop_signals, number) > 0) {
    Interruption interruption{.signal = number, .from_terminal = signal.from_kernel};
    if (!signal.from_kernel)
      interruption.sender = identify_sender(signal.sender_pid, signal.sender_uid);
    dispatch(JobPolicy::Interrupted{interruption});
  } else if (attempt_ && number == SIGWINCH) {
    attempt_->ranks().each_output(&RankOutput::follow_window_size);
  } else if (attempt_ && number == SIGCONT) {
    attempt_->resumed();
  } else if (attempt_) {
    apply(SignalReceived{number, false});
    attempt_->forward(
        number, identify_sender(signal.sender_pid, signal.sender_uid).command == "slurmstepd");
  }
}

void Job::on_timer_expired(const TimerFile::Timer& timer) {
  // The pid is only a claim, so nothing outside the job is signalled for it.
  const auto rank = attempt_ ? attempt_->ranks().rank_of(timer.pid) : std::nullopt;
  if (!rank || attempt_->stopping()) return;
  const std::string what =
      fmt::format("rank {} overran its watchdog timer '{}'", *rank, timer.scope);
  if (timer.signal <= 0) return apply(Remark{what});
  ::kill(timer.pid, timer.signal);
  attempt_->fail(
      {cause_id::kWatchdogTimeout,
       Severity::error,
       what,
       {fmt::format("pid {} was sent {}, as it had asked", timer.pid, signal_name(timer.signal))},
       {"find what blocks in that scope, or give its timer longer"}});
}

void Job::start_watch(int first_rank) {
  watch_.emplace(
      services_, *spec_, *attempt_, first_rank,
      NodeWatchListener{
          .share =
              [this](std::string look) { session().share(rdzv::Subject::ranks, std::move(look)); },
          .on_finding =
              [this](Finding finding, bool is_ours) {
                dispatch(JobPolicy::Watched{std::move(finding), is_ours});
              },
          .on_local_finding =
              [this](Finding finding) {
                dispatch(JobPolicy::Watched{std::move(finding), true, false});
              },
          .on_stall_ended = [this](StallEnded ended) { apply(ended); }});
}

void Job::start_history(const rdzv::Assignment& place) {
  const auto warn = [this](Finding finding) {
    dispatch(JobPolicy::Watched{std::move(finding), true, false});
  };
  if (!files_) files_.emplace(services_.loop, *spec_, warn);
  HistoryWatch::Settings settings{place.restart_count, place.first_rank};
  if (spec_->output.needs_files()) settings.folders.push_back(workspace_.run_folder);
  history_watch_.emplace(services_, *spec_, *attempt_, *files_, std::move(settings),
                         HistoryListener{warn, remarks()});
}

void Job::on_ranks_ended(Evidence evidence, bool succeeded) {
  terminal_mode_.restore();
  history_watch_->finish(std::move(evidence), succeeded, [this, succeeded](Evidence whole) {
    dispatch_after_signals(JobPolicy::RanksEnded{std::move(whole), succeeded});
  });
}

bool Job::pass_to_watch(rdzv::Notice& notice) {
  constexpr auto kSubject = rdzv::Subject::ranks;
  if (const auto* call = std::get_if<rdzv::Published>(&notice); call && call->subject == kSubject) {
    if (watch_) watch_->hear(call->payload);
    return true;
  }
  auto* looks = std::get_if<rdzv::Gathered>(&notice);
  if (!looks || looks->subject != kSubject || !spec_->watch) return false;
  if (!watch_judge_) {
    watch_judge_.emplace(services_.loop, *spec_->watch, [this](std::string call) {
      session().publish(kSubject, {std::move(call)});
    });
  }
  watch_judge_->hear(std::move(looks->payloads));
  return true;
}

void Job::dispatch(JobPolicy::Event event) {
  events_.push_back(std::move(event));
  if (events_.size() > 1) return;  // an effect has answered; the outer call gets to it
  for (; !events_.empty(); events_.pop_front()) {
    for (const auto& effect : policy_.step(events_.front(), os::Clock::now())) {
      std::visit([this](const auto& which) { apply(which); }, effect);
    }
  }
  policy_timer_.cancel();
  if (const auto deadline = policy_.deadline()) {
    policy_timer_.start(*deadline - os::Clock::now(), [this] { dispatch(JobPolicy::Tick{}); });
  }
}

// A stop signal that has already come goes first, so that no rank starts after it and no ending is
// put down to anything else.
void Job::dispatch_after_signals(JobPolicy::Event event) {
  signals_.read_pending();
  dispatch(std::move(event));
}

rdzv::Session& Job::session() {
  if (!session_) {
    rdzv::Config config = spec_->rendezvous;
    config.job_label = policy_.record().label();
    session_.emplace(
        services_.loop.io(), config,
        [this](rdzv::Notice notice) {
          if (!pass_to_watch(notice) && !slurm_.hear(notice) && !survey_->hear(notice))
            dispatch_after_signals(std::move(notice));
        },
        make_rendezvous_probes(spec_->rendezvous, spec_->environment));
    survey_.emplace(services_.loop, *session_, [this](auto findings) {
      dispatch(JobPolicy::NetworkTested{std::move(findings)});
    });
  }
  return *session_;
}

std::function<void(const std::string&)> Job::remarks() {
  return [this](const std::string& text) { apply(Remark{text}); };
}

void Job::apply(const JobEvent& event) {
  if (const auto* ended = std::get_if<JobEnded>(&event)) report_ = ended->report;
  for (JobListener* listener : listeners_) listener->hear(event);
}

void Job::apply(const JobPolicy::RunChecks& effect) {
  JobShape shape = spec_->shape();
  shape.restart_count = effect.restart_count;
  shape.unclaimed_gpu_bytes = effect.unclaimed_gpu_bytes;
  checks_.emplace(
      services_.loop, reaper_, checks_deadline(shape),
      [&](const os::ChildTask::Say& say) { return encode_preflight(run_preflight(shape, say)); },
      remarks(),
      [this](const auto& result) {
        dispatch_after_signals(
            JobPolicy::Checked{result ? decode_preflight(*result) : std::nullopt});
      });
}

void Job::apply(const JobPolicy::Preload&) {
  const auto trace = [this](const std::string& text) { messages_.trace(text); };
  if (!preloader_) preloader_.emplace(services_, remarks(), trace, *spec_, rank_environment_);
  preloader_->prepare([this] { dispatch_after_signals(JobPolicy::Preloaded{}); });
}

void Job::apply(const JobPolicy::DescribeStall& effect) {
  worker_.run(
      kStallLookDeadline,
      [effect, spec = spec_, ranks = attempt_->ranks().records()] {
        return describe_absent_ranks(ranks, effect.waiting_ports, effect.store_port, *spec);
      },
      [this](const auto& text) {
        if (text && *text) dispatch(JobPolicy::StallDescribed{**text});
      });
}

void Job::apply(const JobPolicy::CancelWork&) {
  checks_.reset();
  if (worker_.busy()) worker_.cancel();
}

void Job::apply(const JobPolicy::AskScheduler& effect) {
  slurm_.ask_why_stopped(effect.interruption);
}

void Job::apply(const JobPolicy::Requeue&) { slurm_.requeue(); }

void Job::apply(const JobPolicy::Join& effect) { session().join(effect.facts); }
void Job::apply(const JobPolicy::Refuse& effect) { session().refuse(effect.payload); }
void Job::apply(const JobPolicy::FailRound& effect) { session().fail(effect.payload); }
void Job::apply(const JobPolicy::SetSilent& effect) { session().set_silent(effect.silent); }
void Job::apply(const JobPolicy::TellAllNodes& effect) { session().announce(effect.text); }

void Job::apply(const JobPolicy::FinishRound& effect) {
  session().finish(
      {effect.succeeded, effect.leaving, effect.payload, effect.gives_way, effect.only_to_spare});
}

void Job::apply(const JobPolicy::Decide& effect) {
  session().decide(effect.payload, effect.may_restart);
}

void Job::apply(const JobPolicy::StartRanks& effect) {
  Environment common = rank_environment_;
  const std::string reader_socket = workspace_.reader ? "ddprun-reader-" + os::random_name(16) : "";
  if (workspace_.reader) enable_reader(common, *workspace_.reader, reader_socket);
  const auto plan = [spec = spec_, common = std::move(common), place = effect.place,
                     folder = workspace_.run_folder] {
    return plan_ranks(*spec, common, place,
                      make_attempt_folder(folder, place.restart_count, spec->local_ranks));
  };
  AttemptSettings settings{
      .plan = plan,
      .starter = preloader_ ? preloader_->take_starter() : RankStarter(os::spawn),
      .only_node = effect.place.node_count == 1,
      .restart_may_follow = effect.place.restart_count < effect.place.max_restarts ||
                            spec_->rendezvous.min_nodes < spec_->rendezvous.max_nodes,
      .requeues = spec_->requeue.has_value(),
      .grace = spec_->shutdown_timeout,
      .hang_timeout = spec_->hang_timeout,
      .startup_timeout = spec_->startup_timeout,
      .progress_pattern = spec_->progress_pattern,
      .hears_every_line = spec_->fail_on_nan || spec_->fail_pattern,
      .uninterruptible_timeout = spec_->uninterruptible_timeout,
      .interpreter = spec_->entry.interpreter,
      .environment = spec_->environment,
      .folders = {".", workspace_.run_folder, workspace_.temporary_folder},
      .reader_socket = reader_socket,
      .local_ranks = spec_->local_ranks};
  watch_.reset();
  history_watch_.reset();
  if (timer_file_) timer_file_->clear();
  attempt_ = std::make_unique<Attempt>(
      services_, std::move(settings),
      AttemptListener{
          .on_failure = [this](StopReason reason) { dispatch(JobPolicy::RanksFailed{reason}); },
          .on_silence = [this](bool silent) { dispatch(JobPolicy::RanksSilent{silent}); },
          .say = remarks(),
          .on_finished = [this](
                             Evidence evidence,
                             bool succeeded) { on_ranks_ended(std::move(evidence), succeeded); }});
  start_watch(effect.place.first_rank);
  start_history(effect.place);
  slurm_.start(session());
}

void Job::apply(const JobPolicy::TestNetwork& effect) {
  survey_->start(spec_->environment, effect.libraries);
}

void Job::apply(const JobPolicy::StopRanks& effect) { attempt_->stop(effect.reason); }

void Job::apply(const JobPolicy::InterruptRanks& effect) {
  attempt_->interrupt(effect.signal, effect.from_terminal);
}

void Job::apply(const JobPolicy::WarnRanks& effect) {
  attempt_->warn(effect.cause_id, effect.time_left);
}

void Job::apply(const JobPolicy::LimitGrace& effect) {
  attempt_->limit_grace(effect.end, effect.use_all);
}

void Job::apply(const JobPolicy::EndLeftovers&) {
  attempt_->end_leftovers([this] { dispatch_after_signals(JobPolicy::LeftoversEnded{}); });
}

void Job::apply(const JobPolicy::Exit& effect) {
  exit_status_ = effect.status;
  preloader_.reset();
  watch_judge_.reset();
  // The final report goes last, as it waits until all that the others have said is written.
  const auto left = std::make_shared<int>(1);
  auto one_less = [this, left](auto...) {
    if (--*left == 0) final_report_.when_done([this] { services_.loop.stop(); });
  };
  const auto awaited = [&] {
    ++*left;
    return one_less;
  };
  for (JobListener* listener : listeners_) {
    if (listener != &final_report_) listener->when_done(awaited());
  }
  if (session_) session_->close(awaited());
  if (timer_file_) {
    worker_.run(
        kRemoveFifoDeadline, [path = workspace_.timer_path] { return ::unlink(path.c_str()); },
        awaited());
  }
  one_less();
}

void Job::apply(const JobPolicy::HurryExit& effect) {
  final_report_.hurry(effect.at_once);
  if (effect.at_once) std::ranges::for_each(listeners_, &JobListener::give_up);
}

}  // namespace ddprun
