#include "launcher/record/final_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/record/slurm_report.h"
#include "supervisor/base/text.h"

namespace ddprun {
namespace {

using namespace std::chrono_literals;

constexpr int kSayStalledAfterSeconds = 5;
constexpr auto kVerdictOvertakesLogsAfter = 2s;
constexpr auto kFileSystemDeadline = 60s;
// These apply once the launcher has been told to stop.
constexpr auto kHurriedFileDeadline = 5s;
constexpr int kStalledSeconds = 2;
constexpr int kBacklogSeconds = 5;  // for what --tee has yet to show, which the log files keep
constexpr int kQueueSeconds = 30;   // for what exists nowhere else

}  // namespace

FinalReport::FinalReport(const Services& services, Messages& messages, const JobSpec& spec,
                         const std::string& run_folder)
    : services_(services),
      messages_(messages),
      spec_(spec),
      run_folder_(run_folder),
      stale_report_writer_(services.loop),
      timer_(services.loop) {}

void FinalReport::replace_stale_report(const Report& unfinished) {
  if (spec_.report_path.empty()) return;
  const auto replaced = std::make_shared<std::promise<void>>();
  stale_report_replaced_ = replaced->get_future();
  const ReportFile file{ReportFile::Kind::if_stale, spec_.report_path, report_to_json(unfinished)};
  stale_report_writer_.run(
      std::nullopt,
      [file, replaced] {
        const bool failed = file.write().has_value();  // the final write will say why
        replaced->set_value();
        return failed;
      },
      [](auto) {});
}

void FinalReport::when_done(const os::Callback& callback) {
  done_ = callback;
  advance();
}

void FinalReport::hear(const JobEvent& event) {
  if (const auto* lost = std::get_if<OutputLost>(&event); lost && !first_loss_)
    first_loss_ = lost->finding();
  if (const auto* ended = std::get_if<JobEnded>(&event)) begin(*ended);
}

void FinalReport::begin(const JobEnded& ended) {
  Report& report = unsaved_.emplace(ended).report;
  if (report.root_cause && services_.console.out().reader_gone()) {
    auto& notes = report.root_cause->notes;
    notes.emplace(notes.begin(),
                  "the reader of the job's output went away, which breaks the ranks' writes");
  }
  unprinted_verdict_ = diverted_ ? "" : report_to_text(report, messages_.colour());
  shows_path_ = report.root_cause && !diverted_;
  if (shows_path_ && messages_.shares_console() && !ended.speaks_for_job) {
    // The task that speaks may be out of reach, so one with a verdict of its own leaves a line.
    const Verdict& cause = *report.root_cause;
    unprinted_verdict_ =
        ended.is_shared || report.outcome == Outcome::interrupted
            ? ""
            : "ddprun: " +
                  printable(fmt::format("a task on {} ends [{}]: {}", spec_.rendezvous.host_name,
                                        cause.id, cause.summary),
                            kMaxLineBytes) +
                  "\n";
    shows_path_ = false;
  }
  if (diverted_) diverted_(report);
  services_.followers.when_finished([this] {
    logs_followed_ = true;
    advance();
  });
  timer_.start(1s, [this] { check_progress(); });
}

void FinalReport::hurry(bool at_once) {
  if (!hurried_seconds_) hurried_seconds_ = 0;
  for (os::Worker& writer : writers_) writer.hurry(kHurriedFileDeadline);
  if (at_once && !skipped_) skip_to_verdict();
}

// Takes every step that is no longer held up.
void FinalReport::advance() {
  Console& console = services_.console;
  if (!skipped_ && (!logs_followed_ || wait_for(console.out()))) return;
  console.check_for_loss();
  print_verdict();
  if (wait_for(console.err())) return;
  save_files();
  if (std::ranges::any_of(writers_, &os::Worker::busy)) return;
  // The last one is --report's, if there is one.
  std::erase(saved_reports_, "");
  if (std::exchange(shows_path_, false) && !saved_reports_.empty()) {
    closing_lines_ += "report: " + printable(saved_reports_.back(), 4096) + "\n";
  }
  console.print(std::exchange(closing_lines_, ""));
  if (wait_for(console.err()) || !done_) return;
  timer_.cancel();
  std::exchange(done_, nullptr)();
}

bool FinalReport::wait_for(ConsoleStream& stream) {
  if (gave_up_on_console_ || stream.flushed()) return false;
  stream.when_written(this, [this] { advance(); });
  return true;
}

void FinalReport::print_verdict() {
  services_.console.print(std::exchange(unprinted_verdict_, std::nullopt).value_or(""));
}

// Each file has a worker of its own, so that a folder which hangs costs no other its file.
void FinalReport::save_files() {
  services_.console.check_for_loss();
  auto ended = std::exchange(unsaved_, std::nullopt);
  if (!ended) return;
  if (first_loss_) {
    first_loss_->host = spec_.rendezvous.host_name;
    ended->report.findings.push_back(*first_loss_);
  }
  const bool another_saves = messages_.shares_console() && !ended->speaks_for_job &&
                             (ended->is_shared || ended->report.outcome == Outcome::interrupted);
  const bool for_slurm = shows_path_ && saves_beside_slurm_output(spec_);
  if (for_slurm) save_for_slurm(ended->report);
  auto files = report_files(ended->report, spec_, another_saves || for_slurm ? "" : run_folder_,
                            ended->own_ranks);
  if (empties_termination_log_ && !ended->report.root_cause)
    files.push_back(termination_log(spec_, ""));
  for (const ReportFile& file : files) {
    const auto done = [this, file, slot = saved_reports_.size()](const auto& written) {
      const auto error = written.value_or(Error{file.path + ": the file system does not answer"});
      if (error) closing_lines_ += "ddprun: " + printable("cannot write " + error->message) + "\n";
      if (!error && file.kind == ReportFile::Kind::json) saved_reports_[slot] = file.path;
      advance();
    };
    saved_reports_.emplace_back();
    os::Worker& writer = writers_.emplace_back(services_.loop);
    writer.run(
        hurried_seconds_ ? kHurriedFileDeadline : kFileSystemDeadline,
        [file, earlier = file.path == spec_.report_path ? stale_report_replaced_
                                                        : std::shared_future<void>()] {
          if (earlier.valid()) earlier.wait();
          return file.write();
        },
        done);
    writer.when_slow([this, path = file.path] { messages_.say("waiting to write " + path); });
  }
}

void FinalReport::save_for_slurm(const Report& report) {
  os::Worker& writer = writers_.emplace_back(services_.loop);
  writer.run(
      hurried_seconds_ ? kHurriedFileDeadline : kFileSystemDeadline,
      [report, spec = spec_, folder = run_folder_] {
        return save_beside_slurm_output(report, spec, folder);
      },
      [this](const auto& answer) {
        const auto saved = answer.value_or(Error{"the report: the file system does not answer"});
        if (saved) saved_reports_.push_back(*saved);
        if (!saved)
          closing_lines_ += "ddprun: " + printable("cannot write " + saved.error().message) + "\n";
        advance();
      });
  writer.when_slow(
      [this] { messages_.say("waiting to write the report beside the job's output"); });
}

void FinalReport::check_progress() {
  Console& console = services_.console;
  const uint64_t written = console.out().bytes_written() + console.err().bytes_written();
  idle_seconds_ = std::exchange(written_, written) == written ? idle_seconds_ + 1 : 0;
  timer_.start(1s, [this] { check_progress(); });

  const auto logs_stalled_for = services_.followers.stalled_for();
  if (logs_stalled_for >= kVerdictOvertakesLogsAfter) print_verdict();
  if (logs_stalled_for >= kFileSystemDeadline) drop_backlog();
  if (logs_stalled_for < 500ms || !unprinted_verdict_) save_files();

  if (hurried_seconds_) {
    const int seconds = ++*hurried_seconds_;
    if (skipped_) {
      gave_up_on_console_ =
          seconds >= kStalledSeconds && std::ranges::none_of(writers_, &os::Worker::busy);
      return advance();
    }
    if (idle_seconds_ >= kStalledSeconds || seconds >= kQueueSeconds) return skip_to_verdict();
    if (seconds >= kBacklogSeconds) drop_backlog();
  } else if (idle_seconds_ == kSayStalledAfterSeconds && !std::exchange(said_stalled_, true)) {
    if (logs_stalled_for > 1s) {
      messages_.say("the job has ended; waiting for the log folder to show the rest of its output");
    } else if (!console.merged() && unprinted_verdict_) {
      // On a shared stream the line would wait behind that output, and might split a line of it.
      messages_.say("the job has ended; waiting for its output to be read");
    }
  }
}

void FinalReport::drop_backlog() {
  if (!services_.followers.abandon()) return;
  (unprinted_verdict_ ? *unprinted_verdict_ : closing_lines_)
      .insert(0, "ddprun: the rest of the ranks' output is only in their log files\n");
}

void FinalReport::skip_to_verdict() {
  skipped_ = true;
  hurried_seconds_ = 0;
  drop_backlog();
  if (unprinted_verdict_) {
    services_.console.out().discard_queued();
    services_.console.err().discard_queued();
  }
  advance();
}

}  // namespace ddprun
