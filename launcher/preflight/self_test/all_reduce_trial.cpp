#include "launcher/preflight/self_test/all_reduce_trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

#include "supervisor/base/json.h"

namespace ddprun::preflight {
namespace {

constexpr size_t kTrialCount = kTrialBytes / sizeof(int32_t);
constexpr int kTimedRounds = 4;

/// Rank 0 sends one with the communicator's id first. Every rank ends with one without.
struct RankMessage {
  std::string unique_id;
  std::string failure;
  double seconds_per_round = 0;
};
BOOST_DESCRIBE_STRUCT(RankMessage, (), (unique_id, failure, seconds_per_round))

/// What runs in each child. After the first failure, every later call is skipped.
class TrialRank {
 public:
  TrialRank(const ProbeChannel& channel, const std::string& nccl_library)
      : channel_(channel), cuda_("libcuda.so.1", channel), nccl_(nccl_library, channel) {
    failure_ = !cuda_ ? cuda_.load_error() : nccl_.load_error();
  }

  void run(const Trial& trial, int index, const std::string& id_bytes) {
    const int size = trial.remote ? 2 : static_cast<int>(trial.ordinals.size());
    const int rank = trial.remote ? trial.remote->own_rank : index;
    int device = 0;
    Handle context = nullptr;
    call(cuda_, cuda::kInit, 0);
    nccl::UniqueId id{};
    id_bytes.copy(id.bytes, sizeof id.bytes);
    if (rank == 0 && call(nccl_, nccl::kUniqueId, &id)) {
      channel_.answer(codec::pack(RankMessage{std::string(id.bytes, sizeof id.bytes)}));
    }
    call(cuda_, cuda::kDevice, &device, trial.ordinals[index]);
    call(cuda_, cuda::kRetainContext, &context, device);
    call(cuda_, cuda::kSetContext, context);
    call(cuda_, cuda::kAllocate, &buffer_, kTrialBytes);
    call(cuda_, cuda::kFill, buffer_, rank + 1, kTrialCount);
    call(cuda_, cuda::kSynchronize);
    call(cuda_, cuda::kCreateStream, &stream_, 0);
    call(nccl_, nccl::kInitRank, &communicator_, size, id, rank);

    // NCCL connects on first use, so the first round is checked and the later ones are timed.
    all_reduce(1);
    // Said only at the end, or the others would wait for this rank until they are given up.
    const std::string wrong_sum = check_sums(size * (size + 1) / 2);
    call(cuda_, cuda::kFill, buffer_, 0, kTrialCount);
    call(cuda_, cuda::kSynchronize);
    all_reduce(1);  // brings the ranks back in step
    const auto start = Clock::now();
    all_reduce(kTimedRounds);
    const std::chrono::duration<double> taken = Clock::now() - start;
    if (!wrong_sum.empty()) failure_ = wrong_sum;

    channel_.answer(codec::pack(RankMessage{"", failure_, taken.count() / kTimedRounds}));
    if (communicator_ != nullptr) {
      nccl_.call(failure_.empty() ? nccl::kDestroy : nccl::kAbort, communicator_);
    }
  }

 private:
  template <typename Signature, typename... Arguments>
  bool call(const GpuLibrary& library, Symbol<Signature> symbol, Arguments... arguments) {
    return failure_.empty() && accept(library, symbol.name, library.call(symbol, arguments...));
  }

  bool accept(const GpuLibrary& library, const char* function, int status) {
    if (status == 0) return true;
    failure_ = status == kNoSuchFunction ? fmt::format("{} has no {}", library.path(), function)
                                         : fmt::format("{} gave error {}", function, status);
    auto* last_error = &library == &nccl_ ? nccl_.find(nccl::kLastError) : nullptr;
    const char* text = last_error != nullptr ? last_error(communicator_) : nullptr;
    if (text != nullptr && *text != '\0')
      failure_ += ": " + std::string(text, ::strnlen(text, 300));
    return false;
  }

  void all_reduce(int rounds) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): NCCL takes a device address as a pointer
    void* data = reinterpret_cast<void*>(buffer_);
    for (int round = 0; round < rounds; ++round) {
      call(nccl_, nccl::kAllReduce, data, data, kTrialCount, nccl::kInt32, nccl::kSum,
           communicator_, stream_);
    }
    if (!failure_.empty()) return;
    channel_.step("the all-reduce");
    auto* query = cuda_.find(cuda::kQueryStream);
    auto* async_error = nccl_.find(nccl::kAsyncError);
    int status = kNoSuchFunction;
    while (query != nullptr && (status = query(stream_)) == cuda::kNotReady) {
      int error = 0;
      if (async_error != nullptr) async_error(communicator_, &error);
      if (error != nccl::kInProgress && !accept(nccl_, "the all-reduce", error)) return;
      std::this_thread::yield();
    }
    accept(cuda_, cuda::kQueryStream.name, status);
  }

  std::string check_sums(int32_t expected) {
    if (!failure_.empty()) return "";
    std::vector<int32_t> sums(kTrialCount);
    if (!call(cuda_, cuda::kCopyToHost, sums.data(), buffer_, kTrialBytes)) return "";
    const int32_t* values = sums.data();
    for (size_t i = 0; i < kTrialCount; ++i) {
      if (values[i] == expected) continue;
      return fmt::format("wrong result: element {} is {}, not {}", i, values[i], expected);
    }
    return "";
  }

  const ProbeChannel& channel_;
  GpuLibrary cuda_;
  GpuLibrary nccl_;
  std::string failure_;
  cuda::Address buffer_ = 0;
  Handle stream_ = nullptr;
  Handle communicator_ = nullptr;
};

/// The parent's side of one trial.
class RunningTrial {
 public:
  RunningTrial(const Trial& trial, const std::string& nccl_library)
      : trial_(trial), nccl_library_(nccl_library) {
    start_rank(trial.remote ? trial.remote->unique_id : "");
  }

  std::deque<ProbeChild>& ranks() { return ranks_; }
  const std::optional<TrialResult>& result() const { return result_; }

  /// Acts on what the children have sent. The first failure decides, as the others would hang.
  void advance() {
    if (result_) return;
    const RankMessage first = last_message(ranks_.front()).value_or(RankMessage{});
    if (trial_.remote && !first.unique_id.empty() && !std::exchange(passed_id_on_, true)) {
      trial_.remote->on_unique_id(first.unique_id);
    }
    while (!first.unique_id.empty() && ranks_.size() < trial_.ordinals.size())
      start_rank(first.unique_id);

    size_t finished = 0;
    double slowest = 1e-9;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      const auto message = final_message(ranks_[rank]);
      if (!message && !ranks_[rank].ended()) continue;
      const std::string failure =
          message ? message->failure : "its process " + ranks_[rank].trouble();
      if (!failure.empty()) {
        result_ = TrialResult{failure, trial_.ordinals[rank]};
        return;
      }
      ++finished;
      slowest = std::max(slowest, message->seconds_per_round);
    }
    if (finished == trial_.ordinals.size()) result_ = {.bytes_per_second = kTrialBytes / slowest};
  }

  TrialResult timed_out() {
    const auto waiting =
        std::ranges::find_if(ranks_, [](auto& rank) { return !final_message(rank); });
    return {"it hung: a process " +
            (waiting != ranks_.end() ? *waiting : ranks_.front()).trouble()};
  }

 private:
  static std::optional<RankMessage> last_message(const ProbeChild& rank) {
    return rank.answers().empty() ? std::nullopt
                                  : codec::unpack<RankMessage>(rank.answers().back());
  }

  static std::optional<RankMessage> final_message(const ProbeChild& rank) {
    auto message = last_message(rank);
    if (message && !message->unique_id.empty()) message.reset();
    return message;
  }

  void start_rank(const std::string& unique_id) {
    const int rank = static_cast<int>(ranks_.size());
    ranks_.emplace_back([&](const ProbeChannel& channel) {
      ::unsetenv("NCCL_COMM_ID");  // it would send us to the real job's address
      ::setenv("NCCL_COMM_BLOCKING", "1", 1);
      if (trial_.without_p2p) ::setenv("NCCL_P2P_DISABLE", "1", 1);
      TrialRank(channel, nccl_library_).run(trial_, rank, unique_id);
    });
  }

  const Trial& trial_;
  const std::string& nccl_library_;
  std::deque<ProbeChild> ranks_;
  std::optional<TrialResult> result_;
  bool passed_id_on_ = false;
};

}  // namespace

std::vector<TrialResult> run_trials(const std::vector<Trial>& trials,
                                    const std::string& nccl_library, Clock::duration patience) {
  const auto deadline = Clock::now() + patience;
  std::deque<RunningTrial> running;
  for (const Trial& trial : trials) running.emplace_back(trial, nccl_library);
  std::vector<ProbeChild*> awaited;
  do {
    awaited.clear();
    for (RunningTrial& trial : running) {
      trial.advance();
      if (trial.result()) continue;
      for (ProbeChild& rank : trial.ranks()) awaited.push_back(&rank);
    }
  } while (ProbeChild::listen(awaited, deadline));

  std::vector<TrialResult> results;
  for (RunningTrial& trial : running) {
    results.push_back(trial.result() ? *trial.result() : trial.timed_out());
    if (!results.back().passed()) std::ranges::for_each(trial.ranks(), &ProbeChild::kill);
  }
  // Their contexts must be gone before the next trial, or the job, asks for the same GPUs.
  const auto gone_by = Clock::now() + std::min<Clock::duration>(patience, std::chrono::seconds(10));
  for (RunningTrial& trial : running) {
    for (ProbeChild& rank : trial.ranks()) rank.await_end(gone_by);
  }
  return results;
}

}  // namespace ddprun::preflight
