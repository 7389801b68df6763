// What one attempt's ranks have used and done on this node, in bounded memory, and the warnings
// that follow from it. It has no clock or file; times are seconds since the attempt started.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervisor/evidence/node_usage.h"
#include "supervisor/evidence/series.h"
#include "supervisor/evidence/usage_reader.h"
#include "supervisor/output/output_meter.h"

namespace ddprun {

class History {
 public:
  struct Settings {
    std::string host;
    int first_rank = 0;
    int ranks = 0;
    std::optional<double> patience;  // of the watch
    std::optional<ProgressPattern> fail_pattern;
  };
  explicit History(Settings settings);

  /// A stream is relayed as it comes, or else its file is read now and then.
  enum class Source { out, err, out_file, err_file };
  OutputMeter& meter(int local_rank, Source source);

  /// Returns whether the rank is saving or compiling.
  bool add(int local_rank, const RankSample& usage, double now);
  bool is_in_debugger(int local_rank, const RankSample::Tree& tree) const;
  void add(const NodeUsage& usage, double now);
  void add_gpu(int local_rank, const Space& memory, double now);
  /// Of the node as a whole, as when collectives advance.
  void note_progress(double now) { progress_at_ = now; }

  /// For steady rises that will soon reach a limit; one for each kind of limit, once.
  std::vector<Finding> take_warnings();

  bool has_prompted(int local_rank) const;
  std::optional<double> training_since() const;
  /// Without its `use`.
  RankHistory progress_of(int local_rank, double now) const;
  RankUse use_of(int local_rank) const;
  NodeHistory of_node() const;

  struct Save {
    std::string path;
    int local_rank = 0;
    double grew_at = 0;
    bool is_open = true;  // when its rank was last seen alive
    bool by_main = false;
  };
  /// The files that grew last, up to a few for each rank.
  std::vector<Save> saves() const;
  /// The folders worth measuring: each holds a save.
  const std::vector<std::string>& save_folders() const { return save_folders_; }

 private:
  struct Rank {
    std::array<OutputMeter, 4> meters;
    Series memory, others_memory, address_space, gpu_memory, descriptors;
    ProcessLimits limits;
    uint64_t gpu_bytes = 0;
    double worked_at = 0;
    double tree_read_at = 0;
    std::optional<double> saved_or_compiled_at;
    std::vector<Save> saves;
  };
  struct Gauge {
    Series used;
    uint64_t limit = 0;

    void add(const Space& space, double now);
  };
  void add_saves(int local_rank, const std::vector<OpenSave>& open, double now);
  void warn_of_ranks(std::vector<Finding>& warnings);
  void warn_of_memory(std::vector<Finding>& warnings);
  void warn_of_volumes(std::vector<Finding>& warnings);
  /// Unset, too, if there has been a warning of this kind.
  std::optional<Series::Forecast> forecast(const std::string& kind, const Series& series,
                                           std::optional<uint64_t> limit) const;

  Settings settings_;
  std::vector<Rank> ranks_;
  Gauge cgroup_, machine_;
  bool cgroup_is_slurms_ = false;
  std::map<std::string, Gauge> volumes_;
  std::vector<std::string> save_folders_;
  std::optional<double> progress_at_;
  std::set<std::string> warned_;
  std::optional<double> training_since_;  // as of the last look for warnings
};

}  // namespace ddprun
