#include "launcher/job/slurm_link.h"

#include <algorithm>
#include <ctime>

#include "launcher/job/slurm_ending.h"
#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"

namespace ddprun {

struct SlurmNews {
  std::string job;
  std::string cause_id;
  double seconds_left = 0;
  bool is_kill = false;
};
BOOST_DESCRIBE_STRUCT(SlurmNews, (), (job, cause_id, seconds_left, is_kill))

namespace {

using namespace std::chrono_literals;

constexpr auto kSchedulerDeadline = 2s;
constexpr auto kLookDeadline = kScontrolPatient + 1s;
constexpr auto kRequeueDeadline = 3 * kScontrolPatient + 1s;
constexpr double kSecondsBetweenLooks = 30;  // limits can be changed, and preemption shortens them
constexpr double kLongestSecondsLeft = 400.0 * 24 * 3600;

}  // namespace

SlurmLink::SlurmLink(os::EventLoop& loop, std::shared_ptr<const JobSpec> spec,
                     std::function<void(JobPolicy::Event)> dispatch)
    : spec_(std::move(spec)),
      dispatch_(std::move(dispatch)),
      look_timer_(loop),
      looker_(loop),
      asker_(loop),
      requeuer_(loop) {}

void SlurmLink::start(rdzv::Session& session) {
  session_ = &session;
  // Whoever is given what all have shared is the coordinator.
  if (spec_->requeue) session.share(rdzv::Subject::scheduler, "");
}

bool SlurmLink::hear(const rdzv::Notice& notice) {
  constexpr auto kSubject = rdzv::Subject::scheduler;
  if (const auto* all = std::get_if<rdzv::Gathered>(&notice); all && all->subject == kSubject) {
    if (spec_->requeue && !looker_.busy()) look_at_limit();
    return true;
  }
  const auto* published = std::get_if<rdzv::Published>(&notice);
  if (!published || published->subject != kSubject) return false;
  const auto news = codec::unpack<SlurmNews>(published->payload);
  // The nodes of an elastic job may lie in several Slurm jobs.
  if (news && news->job == slurm_job_name(spec_->environment)) {
    dispatch_(JobPolicy::EndForeseen{
        news->cause_id, std::clamp(news->seconds_left, 0.0, kLongestSecondsLeft), news->is_kill});
  }
  return true;
}

void SlurmLink::publish(const JobPolicy::EndForeseen& end) {
  if (session_ == nullptr) return;
  const SlurmNews news{slurm_job_name(spec_->environment), end.cause_id, end.seconds_left,
                       end.is_kill};
  session_->publish(rdzv::Subject::scheduler, {codec::pack(news)});
}

void SlurmLink::look_at_limit() {
  look_timer_.cancel();
  looker_.run(
      kLookDeadline, [spec = spec_] { return ask_slurm_job(spec->environment, kScontrolPatient); },
      [this](const auto& answer) { on_looked(answer.value_or(std::nullopt)); });
}

void SlurmLink::on_looked(const std::optional<SlurmJob>& answer) {
  if (!std::exchange(has_looked_, true)) {
    if (auto finding = find_requeue_obstacle(answer, *spec_->requeue))
      dispatch_(JobPolicy::Watched{std::move(*finding), /*is_ours=*/true, /*is_job_wide=*/false});
  }
  if (answer) job_ = answer;
  const SlurmJob as_started{.state = "RUNNING",
                            .end_time = to_integer<int64_t>(
                                lookup(spec_->environment, "SLURM_JOB_END_TIME").value_or(""))};
  const WarningPlan plan =
      plan_warning(job_.value_or(as_started), *spec_->requeue, std::time(nullptr));
  // This is repeated at each look, for a node whose link was down.
  if (plan.warn_in == 0.0) publish({plan.cause_id, plan.seconds_left});
  const double wait =
      plan.warn_in > 0.0 ? std::min(*plan.warn_in, kSecondsBetweenLooks) : kSecondsBetweenLooks;
  look_timer_.start(std::chrono::ceil<os::Clock::duration>(std::chrono::duration<double>(wait)),
                    [this] { look_at_limit(); });
}

void SlurmLink::ask_why_stopped(const Interruption& interruption) {
  asker_.run(
      kSchedulerDeadline,
      [spec = spec_, known = interruption]() mutable {
        const auto kill_in = add_slurm_evidence(known, spec->environment);
        return std::pair(known, kill_in);
      },
      [this, interruption, asked_at = os::Clock::now()](const auto& answer) {
        if (answer && answer->second) {
          const std::chrono::duration<double> taken = os::Clock::now() - asked_at;
          const JobPolicy::EndForeseen kill{answer->first.cause_id,
                                            std::max(*answer->second - taken.count(), 0.0), true};
          publish(kill);
          dispatch_(kill);
        }
        dispatch_(JobPolicy::SchedulerAnswered{answer ? answer->first : interruption});
      });
}

void SlurmLink::requeue() {
  requeuer_.run(
      kRequeueDeadline, [spec = spec_] { return requeue_slurm_job(spec->environment); },
      [this](const auto& result) {
        dispatch_(JobPolicy::Requeued{result.value_or(RequeueResult{false, "scontrol hangs"})});
      });
}

}  // namespace ddprun
