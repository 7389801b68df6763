// An attempt that trips over what an earlier one left half-written.
#include <algorithm>

#include "supervisor/diagnosis/blame/diagnosis.h"
#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

/// Whether `name` stands in `text` as a whole part of a path.
bool has_path_part(std::string_view text, std::string_view name) {
  const auto goes_on = [](char each) { return scan::is_word(each) || each == '-'; };
  for (size_t at = 0; !name.empty() && (at = text.find(name, at)) != std::string_view::npos; ++at) {
    const size_t end = at + name.size();
    if ((at == 0 || !goes_on(text[at - 1])) && (end == text.size() || !goes_on(text[end])))
      return true;
  }
  return false;
}

bool reads_as_damage(const Clue& clue) {
  const Detail* detail = find_detail(*clue.cause, clue);
  return (detail && detail->name == "damaged-checkpoint") ||
         scan::mentions_any(clue.message(),
                            {"eoferror", "unpicklingerror", "badzipfile", "truncated", "corrupt",
                             "incomplete", "safetensorerror", "checkpointexception"});
}

/// 0 if nothing ties the error to the file, 1 if its kind does, 2 if it names the file or folder.
int tie_between(const Clue& clue, const LastSave& save) {
  // An error that ended the save cannot also be its result.
  if (clue.message() == save.writer_error) return 0;
  const std::string_view name = base_name(save.path);
  const std::string_view folder =
      base_name(std::string_view(save.path).substr(0, save.path.rfind('/')));
  // A folder such as `out` holds much else.
  const bool is_own_folder = folder.find_first_of("0123456789") != std::string_view::npos ||
                             scan::mentions_any(folder, {"checkpoint", "ckpt", "last", "latest"});
  const bool lacks_file = scan::mentions_any(
      clue.message(),
      {"no such file", "filenotfounderror", "find a valid", "not found", "missing"});
  if (is_own_folder && has_path_part(clue.message(), folder) &&
      (lacks_file || save.state != SaveState::closed))
    return 2;
  if (save.state == SaveState::closed) return 0;
  if (has_path_part(clue.message(), name)) return 2;
  const auto names_file = [&](const std::string& line) { return has_path_part(line, name); };
  const bool is_tied =
      reads_as_damage(clue) || (save.state >= SaveState::probably_cut && clue.traceback &&
                                std::ranges::any_of(clue.traceback->lines, names_file));
  return is_tied ? 1 : 0;
}

}  // namespace

void refine_from_saves(const Analysis& analysis, Diagnosis& diagnosis) {
  const auto is_under_way = [](const RankAnalysis& each) {
    return each.outcome->history && each.outcome->history->is_under_way;
  };
  // Training that went on shows that the file did no harm.
  if (diagnosis.cause->id != cause_id::kPythonException || !diagnosis.clue ||
      std::ranges::any_of(analysis.ranks, is_under_way))
    return;
  const LastSave* found = nullptr;
  std::pair best(0, SaveState::cut);
  for (const NodeEvidence* node : analysis.nodes) {
    for (const LastSave& save : node->history.saves) {
      const std::pair tie(save.is_earlier ? tie_between(*diagnosis.clue, save) : 0, save.state);
      if (tie <= best) continue;
      best = tie;
      found = &save;
    }
  }
  if (!found) return;
  diagnosis.cause = &analysis.catalogue.at(cause_id::kIncompleteCheckpoint);
  diagnosis.confidence =
      best == std::pair(2, SaveState::cut) ? Confidence::confirmed : Confidence::likely;
  diagnosis.tripped_over = found;
}

}  // namespace ddprun
