// Stands in for libtorch_cpu.so or libtorch_cuda.so, with a flight recorder that misbehaves on
// demand.
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>

namespace {

std::atomic<int> calls;
std::atomic<int> calls_for_entries;
std::mutex lock;

// Slow to go, so that a dump during exit would be sure to meet it.
struct Static {
  std::atomic<bool> is_gone{false};
  ~Static() {
    is_gone = true;
    usleep(600'000);
  }
} table;

}  // namespace

namespace c10d {

std::string DUMP(bool entries, bool) {
  const std::lock_guard<std::mutex> guard(lock);
  ++calls;
  calls_for_entries += entries;
  usleep(100'000);
  if (table.is_gone) abort();
  if (getenv("RECORDER_THROWS") != nullptr) throw std::runtime_error("invalid UTF-8");
  const std::string number = std::to_string(getenv("RECORDER_MOVES") != nullptr ? calls.load() : 1);
  return R"({"entries":[{"process_group":["0","default_pg"],"profiling_name":"nccl:broadcast",)"
         R"("collective_seq_id":1}],"pg_status":{"0":{"last_enqueued_collective":")" +
         number + R"("}}})";
}

}  // namespace c10d

extern "C" int join_group() { return listen(-1, 0) + 1; }
extern "C" int count_calls() { return calls; }
extern "C" int count_calls_for_entries() { return calls_for_entries; }
extern "C" int is_locked() { return std::unique_lock<std::mutex>(lock, std::try_to_lock) ? 0 : 1; }
