// What led up to the end of an attempt. Times are seconds back from when it began to stop.
#pragma once

#include <boost/describe/class.hpp>
#include <boost/describe/enum.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ddprun {

/// The rise with which a quantity ended. If there was none, `from` is `to`, and `seconds` is for
/// how long it had been there.
struct Growth {
  uint64_t from = 0;
  uint64_t to = 0;
  double seconds = 0;
};
BOOST_DESCRIBE_STRUCT(Growth, (), (from, to, seconds))

/// Soft limits of one process; unset for none.
struct ProcessLimits {
  std::optional<uint64_t> descriptors;
  std::optional<uint64_t> address_space;
  std::optional<uint64_t> data;
};
BOOST_DESCRIBE_STRUCT(ProcessLimits, (), (descriptors, address_space, data))

struct RankUse {
  std::optional<Growth> memory;         // of its largest process, without mapped files
  std::optional<Growth> others_memory;  // of its other processes, added up
  std::optional<Growth> address_space;
  std::optional<Growth> gpu_memory;
  std::optional<Growth> descriptors;
  ProcessLimits limits;
};
BOOST_DESCRIBE_STRUCT(RankUse, (),
                      (memory, others_memory, address_space, gpu_memory, descriptors, limits))

struct RankHistory {
  double seconds = 0;     // that the attempt had run
  std::string last_step;  // the last line that reported one
  std::optional<double> step_age;
  std::optional<double> progress_age;  // of its last step, collective, save or compiling
  double output_age = 0;
  double idle_for = 0;             // using next to no CPU time
  std::optional<double> patience;  // the longest pause that is no stall; unset without the watch
  bool is_under_way = false;       // it has reported several steps of training
  std::optional<RankUse> use;
};
BOOST_DESCRIBE_STRUCT(RankHistory, (),
                      (seconds, last_step, step_age, progress_age, output_age, idle_for, patience,
                       is_under_way, use))

/// `cut`: its format shows that its end is missing. `probably_cut`: its writer was killed while it
/// was open. `maybe_cut`: its writer left by itself. `closed`: files meant to follow it may lack.
BOOST_DEFINE_ENUM_CLASS(SaveState, closed, maybe_cut, probably_cut, cut)

/// A file that a rank was writing in bulk at or just before the end of an attempt.
struct LastSave {
  std::string path;
  int rank = 0;
  int attempt = 0;
  bool is_earlier = false;  // of an attempt before this one, and unchanged since
  SaveState state = SaveState::closed;
  uint64_t bytes = 0;
  std::string last_complete;  // the file or folder saved before it; empty if none was found
  std::string writer_error;   // the message with which its writer failed, if it did
};
BOOST_DESCRIBE_STRUCT(LastSave, (),
                      (path, rank, attempt, is_earlier, state, bytes, last_complete, writer_error))

struct VolumeUse {
  std::string path;
  uint64_t total_bytes = 0;
  Growth used;
};
BOOST_DESCRIBE_STRUCT(VolumeUse, (), (path, total_bytes, used))

struct NodeHistory {
  std::optional<Growth> memory;  // of the cgroup that has a limit, else of the machine
  bool is_cgroups_memory = false;
  std::vector<VolumeUse> volumes;
  std::vector<LastSave> saves;
  std::string unmatched_pattern;  // --progress-pattern, if no line of this node's ever matched it
};
BOOST_DESCRIBE_STRUCT(NodeHistory, (),
                      (memory, is_cgroups_memory, volumes, saves, unmatched_pattern))

/// What bounds the job's host memory, besides its cgroup's limit.
struct MemoryBounds {
  bool cgroup_is_slurms = false;
  std::optional<uint64_t> machine_bytes;
  std::optional<uint64_t> slurm_bytes;  // what Slurm granted on this node
  ProcessLimits inherited;              // by the ranks
};
BOOST_DESCRIBE_STRUCT(MemoryBounds, (), (cgroup_is_slurms, machine_bytes, slurm_bytes, inherited))

}  // namespace ddprun
