// Every cause that a report can name: how it is recognised, what it means and what to do.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/base/result.h"
#include "supervisor/diagnosis/catalogue/clue_kinds.h"
#include "supervisor/diagnosis/model/cause_ids.h"
#include "supervisor/diagnosis/model/finding.h"
#include "supervisor/diagnosis/model/verdict.h"

namespace ddprun {

struct Pattern {
  /// Only ASCII letters and digits are compared, without case, so lost spaces, underscores and
  /// brackets do not matter. `#` is a number and `*` is a gap of up to 160 such characters. A
  /// leading `^` and a trailing `$` tie it to the ends of the line, and a trailing quote or square
  /// bracket stands for the end of a word.
  std::string_view phrase;
  ClueKind kind = ClueKind::direct;
  std::vector<std::string_view> unless;  // the line must hold none of these
};

struct Fix {
  std::string_view text;
  Platform platform = Platform::unknown;  // unknown: for every platform
};

/// A finer kind of a cause. It fits if the message has any of `when`, without case, and the
/// traceback any of `within`. With neither, only code chooses it.
struct Detail {
  std::string_view name;
  std::vector<std::string_view> when;
  std::vector<std::string_view> within;
  std::string_view headline;     // replaces the cause's, if set
  std::vector<Fix> fixes;        // replace the cause's
  Fault fault = Fault::unknown;  // likewise, if known
};

struct Cause {
  std::string_view id;
  std::string_view headline = "was refused by a check";  // follows "rank 3" or "the job"
  std::string_view explanation;
  std::string_view alternative;  // what else it could be, for a verdict short of confirmed
  std::vector<Pattern> patterns;
  // Who says those phrases, besides PyTorch's exceptions, RuntimeError and native log lines.
  std::vector<std::string_view> raised_as;   // Python's own exception types
  std::vector<std::string_view> raised_in;   // if set, a traceback must pass through such a file
  std::vector<std::string_view> printed_by;  // what stands before the phrase
  std::vector<Fix> fixes;
  std::vector<Detail> details;             // the first that fits is taken
  std::vector<std::string_view> explains;  // a sign of this cause replaces these, if unconfirmed
  std::vector<std::string_view> leads_to;  // and these even if confirmed
  std::string_view warns_of;               // for the finding of a check
  bool whole_job = false;                  // no rank is to blame
  bool names_only_a_symptom = false;       // so its confidence is always `unknown`
  bool is_a_stop = false;                  // a job that it ends was interrupted, and did not fail
  bool is_about_victims = false;           // the ranks that report it are not to blame
  bool is_failed_import = false;           // programs often print one and go on
  Fault fault = Fault::unknown;
};

struct CauseGroup {
  std::string_view title;
  std::vector<Cause> causes;
  std::set<std::shared_ptr<const void>> owners;  // of text that is not in the program
};

/// Clues and diagnoses point into it, so it must outlive them.
class Catalogue {
 public:
  /// Refuses a repeated id, a reference to a missing one, a phrase that could never match, and too
  /// many phrases.
  static Result<Catalogue> load(std::vector<CauseGroup> groups);

  const std::vector<CauseGroup>& groups() const { return groups_; }
  std::vector<const Cause*> causes() const;

  /// Null for an id that is not in the catalogue.
  const Cause* find(std::string_view id) const;

  /// For an id of `cause_id`. Throws std::out_of_range if it is missing.
  const Cause& at(std::string_view id) const;

  /// The cause to name when a fatal signal is all that is known.
  const Cause& of_signal(int signal) const;

 private:
  std::vector<CauseGroup> groups_;
};

/// Our own causes. Built on first use.
const Catalogue& built_in_catalogue();

Fault fault_of(const Cause& cause, Confidence confidence, const Detail* detail = nullptr);

/// An unknown platform gets the fixes of all platforms.
std::vector<std::string> fixes_for(const Cause& cause, Platform platform,
                                   const Detail* detail = nullptr);

/// The shell and the C library speak the user's language, and Chinese is common in reports.
/// These are put into English before any pattern is tried.
inline constexpr std::pair<std::string_view, std::string_view> kTranslations[] = {
    {"段错误", "Segmentation fault"},
    {"总线错误", "Bus error"},
    {"非法指令", "Illegal instruction"},
    {"浮点数例外", "Floating point exception"},
    {"已杀死", "Killed"},
    {"已放弃", "Aborted"},
    {"核心已转储", "core dumped"},
    {": 行 ", ": line "},
    {"设备上没有空间", "No space left on device"},
    {"超出磁盘限额", "Disk quota exceeded"},
    {"打开的文件过多", "Too many open files"},
    {"无法分配内存", "Cannot allocate memory"},
    {"地址已在使用", "Address already in use"},
    {"连接被对方重设", "Connection reset by peer"},
    {"无法打开共享对象文件", "cannot open shared object file"}};

// One file each.
CauseGroup host_causes();
CauseGroup gpu_causes();
CauseGroup signal_causes();
CauseGroup peer_causes();
CauseGroup startup_causes();
CauseGroup general_causes();
CauseGroup check_causes();

}  // namespace ddprun
