#include "supervisor/diagnosis/report/history_wording.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>

#include "supervisor/base/text.h"
#include "supervisor/diagnosis/report/wording.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr double kLongRunSeconds = 60;
constexpr uint64_t kNotableBytes = 64 << 20;
constexpr size_t kSavesShown = 2;

bool has_risen(const std::optional<Growth>& growth, uint64_t at_least) {
  return growth && growth->to > growth->from && growth->to - growth->from >= at_least;
}

/// "grew from 300 MiB to 14 GiB in 2.0 h".
std::string describe_growth(const Growth& growth, bool in_bytes = true) {
  const auto spell = [&](uint64_t value) {
    constexpr uint64_t kMebibyte = 1 << 20;  // a sample is no more exact than that
    if (value > 16 * kMebibyte && in_bytes) value = (value + kMebibyte / 2) / kMebibyte * kMebibyte;
    return in_bytes ? format_bytes(value) : std::to_string(value);
  };
  if (growth.to > growth.from) {
    return fmt::format("grew from {} to {} in {}", spell(growth.from), spell(growth.to),
                       format_duration(growth.seconds));
  }
  return growth.seconds < kLongRunSeconds
             ? "stood at " + spell(growth.to) + " when last seen"
             : fmt::format("had stayed near {} for {}", spell(growth.to),
                           format_duration(growth.seconds));
}

std::string rank_name(const RankAnalysis& rank) {
  return fmt::format("rank {}", rank.outcome->rank.value_or(0));
}

class HistoryWriter {
 public:
  HistoryWriter(const Analysis& analysis, const Diagnosis& diagnosis, Verdict& verdict)
      : analysis_(analysis), diagnosis_(diagnosis), verdict_(verdict) {
    if (const auto* failed = std::get_if<RankFailed>(&diagnosis.grounds)) root_ = failed->root;
  }

  bool write() {
    add_saves();
    if (root_) add_use();
    add_progress();
    if (analysis_.evidence.silent_for) add_unmatched_pattern();
    add_warnings();
    return keeps_advice_;
  }

 private:
  static RankUse use_of(const RankAnalysis& rank) {
    const auto& history = rank.outcome->history;
    return history && history->use ? *history->use : RankUse{};
  }

  void add_saves() {
    if (diagnosis_.tripped_over) add_trip(*diagnosis_.tripped_over);
    const SaveState least =
        verdict_.id == cause_id::kDiskFull ? SaveState::maybe_cut : SaveState::probably_cut;
    size_t count = 0;
    for (const NodeEvidence* node : analysis_.nodes) {
      for (const LastSave& save : node->history.saves) {
        if (save.state < least || (save.is_earlier && diagnosis_.tripped_over)) continue;
        if (++count > kSavesShown) continue;
        (save.is_earlier ? verdict_.notes : verdict_.evidence).push_back(describe_cut_save(save));
      }
    }
    if (count > kSavesShown)
      add_line(verdict_.notes, "{} more files were cut short too", count - kSavesShown);
  }

  void add_trip(const LastSave& save) {
    const std::string folder = save.path.substr(0, save.path.rfind('/'));
    const bool is_closed = save.state == SaveState::closed;
    verdict_.evidence.insert(verdict_.evidence.begin(), verdict_.summary);
    verdict_.summary = fmt::format(
        "attempt {} ended while writing {}, and this one tripped over "
        "that incomplete checkpoint",
        save.attempt, is_closed ? folder : save.path);
    if (is_closed) {
      add_line(verdict_.evidence, "rank {} had got as far as {}", save.rank, base_name(save.path));
    } else {
      add_line(
          verdict_.evidence, "rank {} had written {} of it{}", save.rank, format_bytes(save.bytes),
          save.state == SaveState::cut ? ", and its format shows that the end is missing" : "");
    }
    if (save.last_complete.empty()) {
      add_line(verdict_.fixes,
               "move it aside, and resume from an earlier one or start anew; ddprun found none "
               "beside it, and touches no file");
    } else {
      add_line(verdict_.evidence, "the last complete one is {}", save.last_complete);
      add_line(verdict_.fixes, "resume from {}, or move the incomplete one aside",
               save.last_complete);
    }
  }

  void add_use() {
    using namespace cause_id;
    const RankUse use = use_of(*root_);
    const std::string who = rank_name(*root_);
    if (verdict_.id == kHostOom) {
      add_memory(/*is_cause=*/true);
      add_memory_limit(use);
    } else if (root_->failure->signal == SIGKILL || verdict_.id == kWorkerVanished) {
      add_memory(/*is_cause=*/false);
    } else if (verdict_.id == kCudaOom && use.gpu_memory) {
      add_line(verdict_.evidence, "the memory in use on the GPU of {} {}", who,
               describe_growth(*use.gpu_memory));
    } else if (verdict_.id == kFdLimit && use.descriptors) {
      add_line(verdict_.evidence, "the open files of {} {}", who,
               describe_growth(*use.descriptors, /*in_bytes=*/false));
      if (use.limits.descriptors && use.limits.descriptors != root_->node->descriptor_limit)
        add_line(verdict_.evidence, "it had set its own limit to {}", *use.limits.descriptors);
    } else if (verdict_.id == kDiskFull || verdict_.id == kShmExhausted) {
      add_volume(verdict_.id == kShmExhausted);
    }
  }

  /// The kernel kills the largest process, which need not be the one that grew.
  void add_memory(bool is_cause) {
    const auto rise_of = [](const RankAnalysis* rank) {
      const RankUse use = use_of(*rank);
      const Growth own = use.memory.value_or(Growth{});
      const Growth others = use.others_memory.value_or(Growth{});
      return own.to - own.from + others.to - others.from;
    };
    const Ranks neighbours =
        analysis_.select([&](const RankAnalysis& each) { return each.node == root_->node; });
    const RankAnalysis* most = *std::ranges::max_element(neighbours, {}, rise_of);
    add_memory_of(*root_, is_cause);
    if (is_cause && rise_of(most) / 2 > rise_of(root_)) add_memory_of(*most, false);
    const NodeHistory& node = root_->node->history;
    if (is_cause && has_risen(node.memory, kNotableBytes)) {
      add_line(verdict_.evidence, "the memory in use {} {}",
               node.is_cgroups_memory ? "in the cgroup" : "on the machine",
               describe_growth(*node.memory));
    }
  }

  void add_memory_of(const RankAnalysis& rank, bool even_if_level) {
    const RankUse use = use_of(rank);
    if (use.memory && (even_if_level || has_risen(use.memory, kNotableBytes)))
      add_line(verdict_.evidence, "the memory of {} {}", rank_name(rank),
               describe_growth(*use.memory));
    if (has_risen(use.others_memory, kNotableBytes)) {
      add_line(verdict_.evidence,
               "that of the other processes of {} {}, counting what they share for each",
               rank_name(rank), describe_growth(*use.others_memory));
    }
  }

  void add_memory_limit(const RankUse& use) {
    const NodeEvidence& node = *root_->node;
    const MemoryBounds& bounds = node.memory_bounds;
    const uint64_t machine = bounds.machine_bytes.value_or(UINT64_MAX);
    const uint64_t real = std::min(machine, node.memory_limit_bytes.value_or(UINT64_MAX));
    // A ulimit makes an allocation fail, and never kills.
    const ProcessLimits& limits = use.descriptors ? use.limits : bounds.inherited;
    const bool is_address_space =
        limits.address_space.value_or(UINT64_MAX) <= limits.data.value_or(UINT64_MAX);
    const auto ulimit = is_address_space ? limits.address_space : limits.data;
    if (ulimit && root_->failure->signal != SIGKILL && node.cgroup_oom_kills.value_or(0) == 0) {
      const char flag = is_address_space ? 'v' : 'd';
      const uint64_t used = use.address_space.value_or(Growth{}).to;
      add_line(verdict_.evidence, "`ulimit -{}` limits each process to {}", flag,
               format_bytes(*ulimit));
      add_line(verdict_.fixes,
               "lift that limit with `ulimit -{} unlimited`; it counts what is only reserved, too",
               flag);
      if (*ulimit < real || used > *ulimit / 4 * 3) keeps_advice_ = false;
      if (!keeps_advice_) return;
    }
    if (!bounds.machine_bytes) return;
    if (real < machine) {
      add_line(verdict_.evidence, "that limit is {}; the machine has {}",
               bounds.cgroup_is_slurms ? "Slurm's, from --mem" : "the cgroup's",
               format_bytes(machine));
      return;
    }
    add_line(verdict_.evidence, "no cgroup holds the job below the machine's {}{}",
             format_bytes(machine),
             bounds.slurm_bytes ? "; Slurm granted it " + format_bytes(*bounds.slurm_bytes) : "");
  }

  void add_volume(bool shared_memory) {
    const VolumeUse* fullest = nullptr;
    const auto room = [](const VolumeUse& each) { return each.total_bytes - each.used.to; };
    for (const VolumeUse& volume : root_->node->history.volumes) {
      // One that was far from full, for all its growth, is not the one that failed.
      if (volume.path.starts_with("/dev/shm") == shared_memory && has_risen(volume.used, 1) &&
          room(volume) <= volume.used.to - volume.used.from &&
          (!fullest || room(volume) < room(*fullest)))
        fullest = &volume;
    }
    if (!fullest) return;
    add_line(verdict_.evidence, "the space in use at {} {}", fullest->path,
             describe_growth(fullest->used));
  }

  /// The job's, which is that of whichever rank did each thing last.
  std::optional<RankHistory> job_progress() const {
    std::optional<RankHistory> job;
    const auto keep_least = [](std::optional<double>& least, std::optional<double> other) {
      if (other && (!least || *other < *least)) least = other;
    };
    for (const RankAnalysis& rank : analysis_.ranks) {
      const auto& own = rank.outcome->history;
      if (!own) return std::nullopt;
      if (!job) job = own;
      if (own->step_age && own->step_age < job->step_age.value_or(HUGE_VAL))
        job->last_step = own->last_step;
      keep_least(job->step_age, own->step_age);
      keep_least(job->progress_age, own->progress_age);
      job->output_age = std::min(job->output_age, own->output_age);
      job->idle_for = std::min(job->idle_for, own->idle_for);
      job->patience = std::max(job->patience, own->patience);
      job->is_under_way = job->is_under_way || own->is_under_way;
    }
    return job;
  }

  void add_progress() {
    const auto job = job_progress();
    if (!job) return;
    // With nothing to call progress, only a job that did nothing at all stood still.
    const double still_for = job->progress_age.value_or(std::min(job->idle_for, job->output_age));
    if (diagnosis_.interrupted && job->patience && still_for >= *job->patience) {
      // Any one of these alone may be a job whose steps are printed in words that we do not know.
      const std::array signs = {job->is_under_way, job->idle_for >= *job->patience,
                                job->output_age >= *job->patience};
      if (last_stall() || std::ranges::count(signs, true) >= 2)
        return add_standstill(*job, still_for);
    }
    if (!job->step_age || (job->seconds < kLongRunSeconds && !analysis_.evidence.silent_for))
      return;
    add_line(verdict_.notes, "the attempt ran for {}; its last step, {} before the end: {}",
             format_duration(job->seconds), format_duration(*job->step_age), job->last_step);
  }

  const Finding* last_stall() const {
    const Finding* stall = nullptr;
    for (const Finding& finding : analysis_.evidence.findings) {
      if (finding.id == cause_id::kStall) stall = &finding;
    }
    return stall;
  }

  void add_standstill(const RankHistory& job, double still_for) {
    const std::string end =
        verdict_.id == cause_id::kSchedulerTimeLimit ? "the time limit" : "the end";
    verdict_.summary += fmt::format("; it had made no progress for {}", format_duration(still_for));
    if (job.step_age) {
      add_line(verdict_.evidence, "no step was reported since \"{}\", {} before {}", job.last_step,
               format_duration(*job.step_age), end);
    }
    const bool was_idle = job.idle_for >= *job.patience;
    if (was_idle)
      add_line(verdict_.evidence, "every rank had been idle for {}", format_duration(job.idle_for));
    // Ranks that wait in NCCL spin, so they are not idle.
    const Finding* stall = last_stall();
    if (stall) {
      add_line(verdict_.evidence, "earlier: {}", stall->summary);
      if (!stall->evidence.empty()) verdict_.evidence.push_back(stall->evidence[0]);
    }
    if (diagnosis_.cause->id == cause_id::kInterrupted) return;  // whoever stopped it knows
    keeps_advice_ = !was_idle && !stall;
    if (!keeps_advice_) verdict_.fixes.clear();  // such as how to allow a save longer
    verdict_.fixes.insert(
        verdict_.fixes.begin(),
        keeps_advice_
            ? "the ranks were busy but reported no step; see whether they had hung"
            : "it had stalled, so find what it waited for; --hang-timeout ends or restarts such a "
              "job at once");
  }

  void add_unmatched_pattern() {
    const auto& nodes = analysis_.nodes;
    const auto has_matched = [](const NodeEvidence* node) {
      return node->history.unmatched_pattern.empty();
    };
    if (nodes.empty() || std::ranges::any_of(nodes, has_matched)) return;
    verdict_.summary += "; --progress-pattern never matched";
    add_line(verdict_.evidence, "no line of this attempt matched --progress-pattern {}",
             shell_word(nodes[0]->history.unmatched_pattern));
    const auto job = job_progress();
    if (!job || job->output_age >= *analysis_.evidence.silent_for / 2) return;
    // The ranks kept printing, so the pattern is as likely at fault as they are.
    verdict_.confidence = std::min(verdict_.confidence, Confidence::likely);
    const RankOutcome& latest =
        *std::ranges::min(analysis_.all(), {}, [](const RankAnalysis* each) {
           return each->outcome->history->output_age;
         })->outcome;
    const std::string_view tail =
        trim(latest.stdout_tail.empty() ? latest.stderr_tail : latest.stdout_tail);
    add_line(verdict_.evidence, "the ranks kept printing, as in: {}",
             printable(tail.substr(tail.find_last_of("\r\n") + 1)));
    verdict_.fixes.insert(verdict_.fixes.begin(),
                          "fit --progress-pattern to the lines that the job prints, or give "
                          "start-up longer with --startup-timeout");
  }

  void add_warnings() {
    for (const char* id : {cause_id::kScriptChanged, cause_id::kDiverged}) {
      const auto found = std::ranges::find(analysis_.findings, std::string_view(id), &Finding::id);
      if (found != analysis_.findings.end() && verdict_.id != id)
        verdict_.notes.push_back((*found)->summary);
    }
  }

  const Analysis& analysis_;
  const Diagnosis& diagnosis_;
  Verdict& verdict_;
  const RankAnalysis* root_ = nullptr;
  bool keeps_advice_ = true;
};

}  // namespace

bool add_history(const Analysis& analysis, const Diagnosis& diagnosis, Verdict& verdict) {
  return HistoryWriter(analysis, diagnosis, verdict).write();
}

std::string describe_cut_save(const LastSave& save) {
  return fmt::format(
      "{} ended while rank {} was writing {}, which is {}incomplete{}{}",
      save.is_earlier ? fmt::format("attempt {}", save.attempt) : "the attempt", save.rank,
      save.path, save.state == SaveState::cut ? "" : "probably ",
      save.bytes > 0 ? " at " + format_bytes(save.bytes) : "",
      save.last_complete.empty() ? "" : "; the last complete one is " + save.last_complete);
}

}  // namespace ddprun
