#include "launcher/watch/file_history.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/os/files.h"

namespace ddprun {
namespace {

constexpr std::chrono::seconds kJobFilesDeadline{2};
constexpr size_t kMaxSavesKnown = 16;

}  // namespace

FileHistory::FileHistory(os::EventLoop& loop, const JobSpec& spec,
                         std::function<void(Finding)> warn)
    : spec_(spec), warn_(std::move(warn)), script_reader_(loop), saves_reader_(loop) {}

void FileHistory::check_script(int attempt) {
  const rdzv::Config& job = spec_.rendezvous;
  const EntryPoint& entry = spec_.entry;
  if ((job.max_restarts == 0 && job.min_nodes == job.max_nodes) || script_reader_.stuck() ||
      entry.kind == JobShape::Entry::module)
    return;
  const auto read = [path = entry.kind == JobShape::Entry::script ? entry.target : entry.program] {
    // Reading a pipe, as in `ddprun <(...)`, would take the script away from the rank.
    const auto text = read_file_version(path) ? os::read_file(path) : std::nullopt;
    return text ? std::optional(std::hash<std::string>{}(*text)) : std::nullopt;
  };
  script_reader_.run(kJobFilesDeadline, read, [this, attempt](const auto& result) {
    const std::optional<size_t> hash = result.value_or(std::nullopt);
    if (hash && script_hash_ && hash != script_hash_) {
      warn_({.id = cause_id::kScriptChanged,
             .summary = fmt::format("{} has changed on {}, so attempt {} runs other code than the "
                                    "one before",
                                    spec_.entry.target, spec_.rendezvous.host_name, attempt),
             .fixes = {"if that was not meant, run long jobs from a copy of the code"},
             .host = spec_.rendezvous.host_name});
    }
    if (hash) script_hash_ = hash;
    if (after_script_) std::exchange(after_script_, nullptr)();
  });
}

void FileHistory::check_saves(std::vector<LastSave> saves,
                              std::function<void(std::vector<LastSave>)> done) {
  if (script_reader_.busy()) {  // its warning belongs in this attempt's verdict
    after_script_ = [=, this] { check_saves(saves, done); };
    return;
  }
  if ((saves.empty() && known_.empty()) || saves_reader_.stuck()) return done({});
  std::ranges::stable_sort(saves, std::greater(), &LastSave::state);
  saves.resize(std::min(saves.size(), kMaxSavesKnown));
  saves_reader_.run(
      kJobFilesDeadline, [saves, earlier = known_] { return examine(saves, earlier); },
      [this, saves, done = std::move(done)](auto examined) {
        if (!examined) return done(saves);
        known_ = std::move(*examined);
        std::vector<LastSave> all;
        all.reserve(known_.size());
        for (const Known& each : known_) all.push_back(each.save);
        done(std::move(all));
      });
}

std::vector<FileHistory::Known> FileHistory::examine(const std::vector<LastSave>& saves,
                                                     const std::vector<Known>& earlier) {
  std::vector<Known> all;
  std::set<std::string> seen;
  std::set<std::string> doubtful;
  for (LastSave save : saves) {
    const auto version = read_file_version(save.path);
    if (!version || !seen.insert(save.path).second) continue;
    save.bytes = version->bytes;
    const Wholeness wholeness = check_wholeness(save.path);
    if (wholeness != Wholeness::unknown)
      save.state = wholeness == Wholeness::cut ? SaveState::cut : SaveState::closed;
    all.push_back({std::move(save), *version});
  }
  for (Known each : earlier) {
    each.save.is_earlier = true;
    if (all.size() < kMaxSavesKnown && read_file_version(each.save.path) == each.version &&
        seen.insert(each.save.path).second)
      all.push_back(std::move(each));
  }
  for (const Known& each : all) {
    if (each.save.state != SaveState::closed) doubtful.insert(each.save.path);
  }
  for (Known& each : all) each.save.last_complete = find_save_before(each.save.path, doubtful);
  std::ranges::stable_sort(all, std::greater(), [](const Known& each) { return each.save.state; });
  return all;
}

}  // namespace ddprun
