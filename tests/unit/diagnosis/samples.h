// Building blocks for the tests of the diagnosis.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "supervisor/diagnosis/blame/rank_failure.h"
#include "supervisor/diagnosis/blame/stacks.h"
#include "supervisor/diagnosis/report/report.h"
#include "supervisor/diagnosis/saved_log/log_reader.h"
#include "supervisor/diagnosis/saved_log/text_decoder.h"

namespace ddprun {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr uint64_t kMiB = 1 << 20;

inline const std::string kPeerClosed =
    "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4055";
inline const std::string kGlooTimeout =
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 5000ms for recv "
    "operation to complete";
inline const std::string kC10d =
    "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py";

inline std::string read_source_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(std::string(DDPRUN_SOURCE_DIR) + "/" + path, std::ios::binary).rdbuf();
  return text.str();
}

inline std::string uncaught(const std::string& exception) {
  return "Traceback (most recent call last):\n"
         "  File \"/work/train.py\", line 90, in <module>\n    main()\n"
         "  File \"/work/train.py\", line 41, in step\n    work()\n" +
         exception + "\n";
}

/// As `logging.exception` prints one.
inline std::string caught(const std::string& exception) {
  return "ERROR:root:batch failed\nTraceback (most recent call last):\n"
         "  File \"/work/train.py\", line 41, in step\n    work()\n" +
         exception + "\n";
}

inline std::string uncaught_in(const std::string& collective, const std::string& exception) {
  return "Traceback (most recent call last):\n"
         "  File \"/work/train.py\", line 120, in <module>\n    sync()\n"
         "  File \"" +
         kC10d + "\", line 2810, in " + collective + "\n    work.wait()\n" + exception + "\n";
}

inline std::string raised_in(const std::string& file, const std::string& function,
                             const std::string& exception) {
  return "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n  File "
         "\"/env/lib/python3.12/" +
         file + "\", line 2, in " + function + "\n" + exception + "\n";
}

/// As PyTorch raises it.
inline std::string nccl_error(const std::string& result, const std::string& reason) {
  return uncaught(
      "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, NCCL version 2.28.9\n" +
      result + ": text\nLast error:\n" + reason);
}

inline std::string training_steps(int count) {
  std::string text;
  for (int step = 0; step < count; ++step) text += "step " + std::to_string(step) + " loss 0.5\n";
  return text;
}

inline RankOutcome exited(int rank, int code, double at, std::string tail = "") {
  return {.rank = rank,
          .local_rank = rank,
          .host = "n1",
          .pid = 100 + rank,
          .exit_code = code,
          .ended_at = at,
          .stderr_tail = std::move(tail)};
}

inline RankOutcome signalled(int rank, int signal, double at, std::string tail = "") {
  RankOutcome outcome = exited(rank, 0, at, std::move(tail));
  outcome.exit_code.reset();
  outcome.signal = signal;
  return outcome;
}

inline RankOutcome stopped(int rank, std::string tail = "") {
  RankOutcome outcome = signalled(rank, 15, 99, std::move(tail));
  outcome.stopped_by_launcher = true;
  return outcome;
}

inline RankOutcome victim(int rank, double at) {
  return exited(rank, 1, at, uncaught_in("all_reduce", kPeerClosed));
}

inline Evidence job(std::vector<RankOutcome> ranks) {
  return {.ranks = std::move(ranks),
          .nodes = {{.host = "n1", .platform = Platform::bare, .crash_capture = true}}};
}

inline Report report_of(const Evidence& evidence) {
  return make_report(evidence, built_in_catalogue());
}

inline PeerError peer_error_in(const RankOutcome& rank) {
  return peer_error_of(rank, built_in_catalogue());
}

inline std::vector<StackGroup> stacks_of(const std::vector<RankOutcome>& ranks) {
  return group_stacks(ranks, built_in_catalogue());
}

inline Verdict verdict_of(const Evidence& evidence) {
  return diagnose(evidence, built_in_catalogue()).value_or(Verdict{.id = "none"});
}

inline Evidence evidence_in_log(std::string_view log, size_t piece_bytes = 1 << 16) {
  LogReader reader(built_in_catalogue());
  TextDecoder decoder;
  reader.begin_file();
  for (size_t at = 0; at < log.size() + piece_bytes; at += piece_bytes) {
    const Result<std::string> text =
        decoder.decode(log.substr(std::min(at, log.size()), piece_bytes));
    if (!text) break;
    reader.feed(*text);
  }
  reader.end_file();
  return std::move(reader).finish();
}

inline Verdict verdict_of_log(std::string_view log) { return verdict_of(evidence_in_log(log)); }

/// What the fault suite searches: the summary and the evidence.
inline std::string words_of(const Verdict& verdict) {
  std::string words = verdict.summary;
  for (const std::string& line : verdict.evidence) words += "\n" + line;
  return words;
}

}  // namespace ddprun
